"""The built-in store: one small server in front of an ordinary claim."""
