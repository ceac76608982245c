"""The CompileCache resource."""
