"""The programs of the injected containers."""
