"""An extension that torch builds with ninja. Its builds are the steps that ninja's own log has gained."""

import ctypes
import os
from pathlib import Path

import torch
from answer import DEVICE, answer

if os.path.isdir("/usr/local/cuda"):  # torch would go by the nvcc on the PATH, which may be a wrapper elsewhere.
    os.environ.setdefault("CUDA_HOME", "/usr/local/cuda")

from torch.utils.cpp_extension import load


def steps() -> int:
    logs = Path(os.environ["TORCH_EXTENSIONS_DIR"]).rglob(".ninja_log")
    return sum(not line.startswith("#") for log in logs for line in log.read_text().splitlines())


source = Path("cube.cu" if DEVICE == "cuda" else "cube.cpp").resolve()
before = steps()
library = ctypes.CDLL(load("cube", [str(source)], is_python_module=False))
values = torch.arange(64, dtype=torch.float32, device=DEVICE)
assert library.cube(ctypes.c_void_p(values.data_ptr()), len(values)) == 0
assert values[2] == 8
builds = steps() - before
answer(values.tolist(), hits=int(not builds), builds=builds, note="CUDA" if DEVICE == "cuda" else "C++")
