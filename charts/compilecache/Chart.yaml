apiVersion: v2
name: compilecache
description: Shares torch.compile, Triton, vLLM and JAX compile caches between pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
