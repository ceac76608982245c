"""Keeps a store small: compaction within a key, and retention across keys."""
