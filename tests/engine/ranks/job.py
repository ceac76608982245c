"""A job of ranks, as far as the store sees them. The operator's word is in tests/controller."""

import os

from compilecache.keys.key import Key
from tests.helpers import kernels
from tests.layouts import JAX, PICKLE, rank, triton_kernel

SPEC = {"image": "a", "limit:nvidia.com/gpu": "1", "accelerator": "10de:2330", "driver": "nvidia 580.105.08"}
KERNELS = kernels("k") | triton_kernel("triton/AAA")
FROM_PROCESS_0 = {"jax/jit_f-1-cache": JAX}
LEADER = {"command": "serve", "env:MODEL": "a"}
HOUR = 3600


def key(number, **changes):
    return Key(SPEC | {"rank": f"index={number}", "env:RANK": str(number)} | changes)


def graphs(number):
    return {f"inductor/fxgraph/xy/f{number}/one": PICKLE} | rank("vllm", f"torch_compile_cache/5d1f/rank_{number}_0/a")


def start(fleet, keys, **changes):
    pods = [fleet.pod(key=each, **{"is_checked_engine": True, "has_ranks": True} | changes) for each in keys]
    for pod in pods:
        pod.loaded = pod.load()
    return pods


def run(fleet, keys, **changes):
    """Each rank compiles what it lacks, and saves."""
    pods = start(fleet, keys, **changes)
    for number, pod in enumerate(pods):
        wanted = KERNELS | graphs(number) | (FROM_PROCESS_0 if number == 0 else {})
        assert not pod.write({name: wanted[name] for name in wanted.keys() - pod.files.keys()}).save().reason
    wait(fleet, 1)
    return pods


def wait(fleet, seconds):
    for path in fleet.store.glob("keys/*/*"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def with_graphs(pods):
    return [graphs(number).keys() <= pod.files.keys() for number, pod in enumerate(pods)]
