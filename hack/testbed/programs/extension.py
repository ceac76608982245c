"""Builds a torch extension with ninja. Prints how many steps ninja's own log gained."""

import ctypes
import json
import os
import sys
from pathlib import Path

from torch.utils.cpp_extension import load


def steps():
    logs = Path(os.environ["TORCH_EXTENSIONS_DIR"]).rglob(".ninja_log")
    return sum(not line.startswith("#") for log in logs for line in log.read_text().splitlines())


before = steps()
library = load("answer", [sys.argv[1]], is_python_module=False)
assert ctypes.CDLL(library).answer() == 42
print(json.dumps({"builds": steps() - before}))
