"""The limits of the container that we run in. The node's own figures say nothing about them."""

import math
import os

from compilecache.support.text import read_text

_MAX_THREADS = 8
_MEMORY_PER_THREAD = 64 << 20


def cpu_limit(system: str = "/") -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups(system, "cpu"):
        quota = _numbers(f"{folder}/cpu.max") or _numbers(f"{folder}/cpu.cfs_quota_us", f"{folder}/cpu.cfs_period_us")
        if quota:
            cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    return cpus


def memory_limit(system: str = "/") -> int | None:
    limits = [
        limit
        for folder in _cgroups(system, "memory")
        for limit in _numbers(f"{folder}/memory.max") or _numbers(f"{folder}/memory.limit_in_bytes")
        if limit < 1 << 60  # How cgroup v1 spells "none".
    ]
    return min(limits, default=None)


def thread_count(system: str = "/") -> int:
    """Returns one for each CPU. Each thread adds a frame to those in flight, so memory caps them too."""
    affordable = (memory_limit(system) or 1 << 60) // _MEMORY_PER_THREAD
    return max(1, min(cpu_limit(system), affordable, _MAX_THREADS))


def _cgroups(system: str, controller: str) -> list[str]:
    """Returns the folders of our cgroup and its ancestors, since the tightest limit may be on any of them."""
    folders = []
    for line in read_text(f"{system}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            folders += [f"{system}/sys/fs/cgroup/{controllers}{'/'.join(parts[:n])}" for n in range(1, len(parts) + 1)]
    return folders


def _numbers(*paths: str) -> list[int]:
    """Returns the numbers in these files, or none if a file is missing or says "max" or -1."""
    words = " ".join(map(read_text, paths)).split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
