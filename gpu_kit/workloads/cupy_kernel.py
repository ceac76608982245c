"""CuPy's own kernels and one of ours. CuPy has no counters, so its lookups and its calls of NVRTC are counted."""

from unittest import mock

import cupy
from answer import answer
from cupy.cuda import compiler


def watched(name: str) -> mock.Mock:
    return mock.patch.object(compiler, name, wraps=getattr(compiler, name)).start()


lookups = watched("_compile_with_cache_cuda")
in_cupy_14 = "_compile_using_nvrtc_no_warning"
builds = watched(in_cupy_14 if hasattr(compiler, in_cupy_14) else "compile_using_nvrtc")

cube = cupy.ElementwiseKernel("float32 value", "float32 cubed", "cubed = value * value * value", "cube")
values = cube(cupy.arange(256, dtype="float32"))
output = cupy.tanh(values / values.max()).tolist()
answer(output, hits=lookups.call_count - builds.call_count, builds=builds.call_count)
