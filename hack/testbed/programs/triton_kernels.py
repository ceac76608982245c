"""Compiles real CUDA kernels, which takes no GPU. Prints Triton's own count of hits and builds."""

import json
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def softmax(source, target, width, block: tl.constexpr):
    columns = tl.program_id(0) * width + tl.arange(0, block)
    row = tl.load(source + columns, mask=tl.arange(0, block) < width, other=-float("inf"))
    raised = tl.exp(row - tl.max(row))
    tl.store(target + columns, raised / tl.sum(raised), mask=tl.arange(0, block) < width)


hits = []
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
signature = {"source": "*fp32", "target": "*fp32", "width": "i32", "block": "constexpr"}
for block in sys.argv[1:]:
    source = triton.compiler.ASTSource(softmax, signature, {"block": int(block)})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"].startswith(b"\x7fELF")
print(json.dumps({"hits": hits.count(True), "builds": hits.count(False)}))
