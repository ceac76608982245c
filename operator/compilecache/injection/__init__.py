"""Pure functions from a manifest to the manifest with the cache added."""
