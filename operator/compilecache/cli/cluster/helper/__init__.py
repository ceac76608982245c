"""Pods that reach a CompileCache's store for the command line, in containers like the injected ones."""
