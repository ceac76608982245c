"""One process of a jax.distributed job, which also compiles a Triton kernel. Prints what each framework counted."""

import json
import os

import jax
import numpy
import triton
import triton.language as tl
from jax.experimental import multihost_utils
from triton.backends.compiler import GPUTarget


@triton.jit
def double(source, target, block: tl.constexpr):
    columns = tl.arange(0, block)
    tl.store(target + columns, 2 * tl.load(source + columns))


rank, size = int(os.environ["JOB_COMPLETION_INDEX"]), int(os.environ["WORLD_SIZE"])
folder = os.environ["JAX_COMPILATION_CACHE_DIR"]
found = sorted(os.listdir(folder)) if os.path.isdir(folder) else []

events, hits = [], []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
jax.distributed.initialize("coordinator:8476", size, rank)
ranks = multihost_utils.process_allgather(jax.jit(lambda x: x * x)(numpy.float32(rank)))

triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
source = triton.compiler.ASTSource(double, {"source": "*fp32", "target": "*fp32", "block": "constexpr"}, {"block": 64})
assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"].startswith(b"\x7fELF")

counts = {"triton_builds": hits.count(False), "jax_hits": events.count("cache_hits")}
written = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
print(json.dumps(counts | {"squares": ranks.tolist(), "jax_found": found, "jax_left": written}))
