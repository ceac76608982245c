"""What a compile cache is on local disk: its frameworks, its units and its key."""
