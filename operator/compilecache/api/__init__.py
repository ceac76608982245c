"""The public contract: the CompileCache resource, and what pods and the operator tell each other."""
