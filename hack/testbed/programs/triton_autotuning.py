"""triton_autotuning.py KEY...: asks Triton's autotuner about these keys on a made-up GPU, and counts its benchmarks."""

import json
import sys
from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
benchmarks = []


def bench(call, quantiles):
    benchmarks.append(call)
    return [len(benchmarks)] * 3


@triton.autotune([triton.Config({"block": 64}), triton.Config({"block": 128})], key=["kind"], do_bench=bench)
@triton.jit
def nothing(kind: tl.constexpr, block: tl.constexpr):
    pass


nothing.fn.run = lambda *_, **__: None  # There is no device to launch it on.
keys = [getattr(tl, word, word) for word in sys.argv[1:]]
for key in keys:
    nothing[(1,)](key)
print(json.dumps({"hits": len(keys) - len(benchmarks) // 2, "builds": len(benchmarks) // 2}))
