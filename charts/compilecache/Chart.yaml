apiVersion: v2
name: compilecache
description: Shares torch.compile, Triton, vLLM and JAX compile caches between pods
type: application
# `make generate` copies these two from pyproject.toml.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
