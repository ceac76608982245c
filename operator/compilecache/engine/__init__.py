"""Load and save, between a cache root and a store. Pods, `run` and the Python API all use it."""
