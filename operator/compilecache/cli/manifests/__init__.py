"""The user's manifests, and the pods that they would get."""
