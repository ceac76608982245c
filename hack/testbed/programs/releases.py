"""releases.py 1|2: two releases of an app, which differ in ways that the names of Inductor's graphs do not show.

Prints what each part computes. Triton's kernel is only compiled, so its code stands for its result.
"""

import hashlib
import json
import os
import sys

import jax
import torch
import triton
import triton.language as tl
from torch._inductor.lowering import lowerings, register_lowering
from triton.backends.compiler import GPUTarget

IS_NEW = sys.argv[1] == "2"
FACTOR = 5.0 if IS_NEW else 3.0
SETTINGS = {"scale": FACTOR}
DEVICE = os.environ.get("DEVICE", "cpu")

library = torch.library.Library("app", "DEF")


def operator(schema, function, kind="CompositeExplicitAutograd"):
    name = library.define(schema)
    library.impl(name, function, kind)
    if kind != "CompositeImplicitAutograd":
        torch.library.register_fake(f"app::{name}", lambda t: torch.empty_like(t), lib=library)
    return getattr(torch.ops.app, name).default


def ones(**options):
    return torch.ones(4, device=DEVICE, **options)


def decomposition():
    squash = operator(
        "squash(Tensor t) -> Tensor", torch.tanh if IS_NEW else torch.sigmoid, "CompositeImplicitAutograd"
    )
    return torch.compile(lambda t: squash(t))(ones()).tolist()


def setting():
    scale = operator("scale(Tensor t) -> Tensor", lambda t: t * SETTINGS["scale"], "CompositeImplicitAutograd")
    return torch.compile(lambda t: scale(t))(ones()).tolist()


def backward_formula():
    gate = operator("gate(Tensor t) -> Tensor", torch.round)
    torch.library.register_autograd("app::gate", lambda _, upstream: upstream * (FACTOR + 1), lib=library)
    weights = ones(requires_grad=True)
    torch.compile(lambda t: gate(t))(weights).backward(ones())
    return weights.grad.tolist()


def schema():
    """The new release also counts its calls, in its argument."""
    if IS_NEW:
        note = operator("note(Tensor(a!) t) -> Tensor", lambda t: t.add_(1).clone())
    else:
        note = operator("note(Tensor t) -> Tensor", torch.clone)

    def step(counts):
        note(counts)
        return counts * 2

    return torch.compile(step)(ones()).tolist()


def lowering():
    boost = operator("boost(Tensor t) -> Tensor", lambda t: t * (FACTOR + 10))
    register_lowering(boost)(lambda t: lowerings[torch.ops.aten.mul](t, FACTOR + 10))
    return torch.compile(lambda t: boost(t))(ones()).tolist()


if IS_NEW:

    @triton.jit
    def helper(value):
        return value * 5

else:

    @triton.jit
    def helper(value):
        return value * 3


@triton.jit
def kernel(place):
    tl.store(place, helper(tl.load(place)))


def triton_helper():
    compiled = triton.compile(triton.compiler.ASTSource(kernel, {"place": "*fp32"}, {}), GPUTarget("cuda", 90, 32))
    return hashlib.sha256(compiled.asm["ptx"].encode()).hexdigest()


def jax_constant():
    table = jax.numpy.full(4, FACTOR)
    return jax.jit(lambda x: x * table)(jax.numpy.ones(4)).tolist()


parts = decomposition, setting, backward_formula, schema, lowering, triton_helper, jax_constant
print(json.dumps({part.__name__: part() for part in parts}))
