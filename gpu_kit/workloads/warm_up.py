"""Fails if torch cannot use the device. It also reads the libraries once, so that no cold start pays for that."""

from contextlib import suppress
from importlib import import_module

import torch
from answer import DEVICE

(torch.ones(8, 8, device=DEVICE) @ torch.ones(8, 8, device=DEVICE)).tolist()
for name in ("torch._inductor.compile_fx", "transformers.models.llama.modeling_llama", "triton", "jax", "cupy"):
    with suppress(Exception):  # Its own workload tells of that.
        import_module(name)
