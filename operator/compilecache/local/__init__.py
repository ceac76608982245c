"""The life cycle around a local command, or inside a Python process."""
