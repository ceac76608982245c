"""Shows on one machine, with no cluster and no network, that the cache works there. See docs/gpu-kit.md."""
