"""What the leader finds out about a CompileCache, and writes as its status and Events."""
