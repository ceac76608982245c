"""A handwritten softmax, autotuned. Each benchmark counts as a build. Without a GPU it is only compiled."""

import zlib
from collections.abc import Callable

import triton
import triton.language as tl
from answer import DEVICE, answer

ROWS, COLUMNS = 1024, 1024
CONFIGS = [triton.Config({}, num_warps=warps) for warps in (2, 4, 8, 16)]
were_hits: list[bool] = []
triton.knobs.compilation.listener = lambda **details: were_hits.append(details["cache_hit"])


@triton.jit
def softmax(source, target, columns: tl.constexpr):
    places = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(source + places)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + places, weights / tl.sum(weights, axis=0))


def benchmark(call: Callable[[], None], quantiles: list[float]) -> list[float]:
    from triton.testing import do_bench

    were_hits.append(False)
    return do_bench(call, quantiles=quantiles)


def launched() -> list[float]:
    import torch

    torch.manual_seed(0)
    source = torch.randn(ROWS, COLUMNS).to(DEVICE)
    target = torch.empty_like(source)
    triton.autotune(CONFIGS, key=["columns"], do_bench=benchmark)(softmax)[(ROWS,)](source, target, COLUMNS)
    torch.testing.assert_close(target, source.softmax(dim=1))
    return target[-1].tolist()


def only_compiled() -> list[float]:
    """The code stands for the result."""
    from triton.backends.compiler import GPUTarget

    types = {"source": "*fp32", "target": "*fp32", "columns": "constexpr"}
    source, h100 = triton.compiler.ASTSource(softmax, types, {"columns": COLUMNS}), GPUTarget("cuda", 90, 32)
    kernels = [triton.compile(source, h100, {"num_warps": config.num_warps}) for config in CONFIGS]
    return [zlib.crc32(kernel.asm["ptx"].encode()) for kernel in kernels]


output, note = (launched(), "") if DEVICE == "cuda" else (only_compiled(), "compiled for an H100, and not launched")
answer(output, hits=were_hits.count(True), builds=were_hits.count(False), note=note)
