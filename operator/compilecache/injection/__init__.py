"""Admission as pure functions: a pod and its CompileCache in, a pod out."""
