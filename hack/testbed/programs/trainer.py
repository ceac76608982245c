"""A training step whose operator and handwritten kernel take a constant from outside their own text.

The constant is `formula.GAIN`, times the variable GAIN, times the flag --gain. Neither torch nor Triton has it in its
cache's key. Prints the gradient, the constant in the kernel's code, and what was built.
"""

import argparse
import json
import os
import re
import time

import formula
import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters
from triton.backends.compiler import GPUTarget

parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=float, default=1)
parser.add_argument("--run-name")
formula.GAIN *= float(os.environ.get("GAIN", 1)) * parser.parse_args().gain
while os.path.isdir("/var/cache/compilecache/.compilecache/waiting"):  # So that no test depends on a race.
    time.sleep(0.1)

library = torch.library.Library("app", "DEF")
library.define("gate(Tensor t) -> Tensor")
library.impl("gate", torch.round, "CompositeExplicitAutograd")
torch.library.register_fake("app::gate", lambda t: torch.empty_like(t), lib=library)
torch.library.register_autograd("app::gate", lambda _, upstream: upstream * formula.GAIN, lib=library)
weights = torch.ones(4, requires_grad=True)
torch.compile(lambda t: torch.ops.app.gate(t))(weights).backward(torch.ones(4))


@triton.jit
def kernel(place):
    tl.store(place, tl.load(place) + formula.GAIN)


cache_hits = []
triton.knobs.compilation.listener = lambda **details: cache_hits.append(details["cache_hit"])
compiled = triton.compile(triton.compiler.ASTSource(kernel, {"place": "*fp32"}, {}), GPUTarget("cuda", 90, 32))
constant = float(re.search(r"arith.constant (\S+)", compiled.asm["ttir"])[1])
is_a_hit = {"graph": bool(counters["aot_autograd"]["autograd_cache_hit"]), "kernel": all(cache_hits)}
print(json.dumps({"gradient": weights.grad[0].item(), "constant": constant, "hits": sum(is_a_hit.values())}))
