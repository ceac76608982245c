"""Load and save, in a pod or around a local command."""
