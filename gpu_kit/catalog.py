"""The workloads. Each is a program in workloads/, which says what it computed and what its framework built."""

from msgspec import Struct


class Version(Struct, frozen=True):
    """One release of a workload."""

    command: tuple[str, ...]
    edit: str = ""  # A line for the end of operators.py.


class Workload(Struct, frozen=True):
    name: str
    title: str
    version: Version
    earlier: Version | None = None  # If set, the store holds only what this one compiled.
    needs: tuple[str, ...] = ()  # Modules and programs, on any device.
    needs_on_a_gpu: tuple[str, ...] = ()
    is_for_a_gpu: bool = False
    frameworks: tuple[str, ...] = ("default",)


_INFERENCE = Version(("transformer.py", "inference"))

# From the quickest to the slowest.
WORKLOADS = (
    Workload("ptx", "PTX that the driver compiles", Version(("ptx.py",)), is_for_a_gpu=True),
    Workload("cupy", "CuPy", Version(("cupy_kernel.py",)), needs=("cupy",), is_for_a_gpu=True),
    Workload("jax", "JAX", Version(("jax_function.py",)), needs=("jax",)),
    Workload("extension", "torch extension", Version(("extension.py",)), needs=("ninja",), needs_on_a_gpu=("nvcc",)),
    Workload(
        "triton",
        "handwritten Triton kernel, autotuned",
        Version(("triton_kernel.py",)),
        needs=("triton",),
        frameworks=("default", "triton-autotuning"),
    ),
    Workload("inference", "transformer, inference", _INFERENCE),
    Workload("training", "transformer, a training step", Version(("transformer.py", "training"))),
    Workload("flag", "transformer, after a changed flag", Version((*_INFERENCE.command, "--gain=2")), _INFERENCE),
    Workload(
        "operator",
        "transformer, after a changed custom operator",
        Version(_INFERENCE.command, edit="GAIN = 3.0"),
        earlier=_INFERENCE,
    ),
    Workload("autotune", "transformer, max-autotune and CUDA graphs", Version(("transformer.py", "max-autotune"))),
)
