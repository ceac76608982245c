"""The compilecache command."""
