"""A Triton kernel that takes a function from a global, as vLLM's and SGLang's do. Prints whether it got `exp2`."""

import json
import os

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

raised = tl.exp2 if os.environ["BASE"] == "2" else tl.exp


@triton.jit
def kernel(place):
    tl.store(place, raised(tl.load(place)))


compiled = triton.compile(triton.compiler.ASTSource(kernel, {"place": "*fp32"}, {}), GPUTarget("cuda", 90, 32))
print(json.dumps({"base_two": "math.exp2" in compiled.asm["ttir"]}))
