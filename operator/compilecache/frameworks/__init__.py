"""What a compile cache is on local disk: each framework, its units, and when one is whole."""
