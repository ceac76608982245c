"""The factors of a key, and the rule of reuse."""
