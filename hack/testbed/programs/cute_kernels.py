"""cute_kernels.py LIBRARY SIZE...: compiles quack's or FlashAttention 4's kernels for an H100, and counts that."""

import json
import os
import sys

os.environ |= {"CUTE_DSL_ARCH": "sm_90a", "QUACK_ARCH": "sm_90", "FLASH_ATTENTION_ARCH": "sm_90"}
os.environ["FLASH_ATTENTION_NUM_SMS"] = "132"

import cutlass
from cutlass import cute

builds, compile_kernel = [], cute.compile
cute.compile = lambda *arguments, **options: builds.append(1) or compile_kernel(*arguments, **options)


def of_quack(size):
    from quack.softmax import Softmax

    Softmax.compile(cutlass.Float16, cutlass.Float16, size)


def of_flash_attention(size):
    import torch
    from flash_attn.cute import flash_attn_func
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        flash_attn_func(*[torch.empty(1, 128, 2, size, dtype=torch.float16, device="cuda")] * 3)


library, *sizes = sys.argv[1:]
for size in map(int, sizes):
    {"quack": of_quack, "flashattention": of_flash_attention}[library](size)
print(json.dumps({"hits": len(sizes) - len(builds), "builds": len(builds)}))
