"""A cluster with compilecache on it, and workloads to run there. For the tests, the demo and the benchmarks."""
