"""One layer: its bytes, how they are written and signed, and how they are read without trust."""
