"""The key factors that describe the node. An unprivileged container can see them all."""

import os
import re
from collections.abc import Mapping

from compilecache.frameworks.units import short_hash
from compilecache.support.text import read_text

# The flags in /proc/cpuinfo that `-march=native` turns into code. The others come and go with kernels and hypervisors.
_X86 = r"""
    cmov cx16 mmx sse sse2 pni ssse3 sse4_1 sse4_2 sse4a popcnt lahf_lm movbe abm bmi1 bmi2 tbm adx 3dnowprefetch
    f16c fma fma4 xop avx.* amx.* apx.* aes vaes pclmulqdq vpclmulqdq gfni sha_ni sha512 sm3 sm4 cmpccxadd
"""
_ARM = r"""
    fp fphp asimd.* atomics lse128 crc32 aes pmull sha1 sha2 sha3 jscvt fcma i?lrcpc.* flagm2? frint i8mm e?bf16
    sve.* sme.* cssc mops lut faminmax f8.*
"""
_INSTRUCTION_SETS = re.compile("|".join((_X86 + _ARM).split()))
_GPU_VENDORS = {"10de", "1002", "8086"}  # NVIDIA, AMD, Intel; not the display chip of a management board.
_ACCELERATOR_CLASSES = {("1d0f", "08"), ("1ae0", "ff")}  # AWS Neuron and Google TPU, which do not use class 12.
_AMD, _WHOLE_GPU = "1002", ("", "SPX", "NPS1")  # A partition has the whole GPU's device id.
_DRIVERS = ("nvidia", "amdgpu", "habanalabs", "neuron")
_VENDORS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel", "1da3": "Habana", "1d0f": "AWS", "1ae0": "Google"}
_VECTORS = {"amx_tile": "AMX", "avx512f": "AVX-512", "avx2": "AVX2", "sve2": "SVE2", "sve": "SVE"}  # The best first.


def hardware_factors(system: str = "/") -> dict[str, str]:
    machine, flags = os.uname().machine, cpu_flags(system)
    if machine in ("x86_64", "aarch64"):  # Elsewhere every flag counts.
        flags = list(filter(_INSTRUCTION_SETS.fullmatch, flags))
    factors = {
        "architecture": f"{os.uname().sysname}/{machine}",
        "cpu": cpu_factor(flags),
        "accelerator": ",".join(_accelerators(system)),
        "driver": ",".join(_drivers(system)),
    }
    return {name: value for name, value in factors.items() if value}


def describe_hardware(factors: Mapping[str, str], system: str | None = None) -> str:
    """Describes the hardware factors for people.

    With the `system` that they came from, it can also name the devices.
    """
    devices = [device.partition(":") for device in factors.get("accelerator", "").split(",") if device]
    accelerators = [f"{_VENDORS.get(vendor, vendor)} device {number}" for vendor, _, number in devices]
    processor = factors.get("architecture", "").rpartition("/")[2]
    if system:
        accelerators = _accelerator_names(system) or accelerators
        flags = cpu_flags(system)
        processor += next((f" with {name}" for flag, name in _VECTORS.items() if flag in flags), "")
    drivers = [f"driver {driver.partition(' ')[2]}" for driver in factors.get("driver", "").split(",") if driver]
    return ", ".join(filter(None, (*accelerators, *drivers, processor)))


def without_patch_levels(driver: str) -> str:
    """Shortens a driver's version: NVIDIA's 580.126.09 becomes 580, and another's 6.8.5 becomes 6.8."""
    return re.sub(r"(nvidia \d+|\w+ \d+\.\d+)[^,]*", r"\1", driver)


def cpu_factor(flags: list[str]) -> str:
    return short_hash(" ".join(flags).encode())


def cpu_flags(system: str) -> list[str]:
    try:
        with open(f"{system}/proc/cpuinfo") as file:
            # Only the first processor's: a node may have hundreds, and the kernel is slow to describe each.
            line = next((line for line in file if line.lower().startswith(("flags", "features", "isa"))), "")
    except OSError:
        return []
    return sorted(line.partition(":")[2].split())


def _accelerators(system: str) -> list[str]:
    bus = f"{system}/sys/bus/pci/devices"

    def number(slot: str, name: str) -> str:
        return read_text(f"{bus}/{slot}/{name}").strip().removeprefix("0x")

    found = set()
    for slot in os.listdir(bus) if os.path.isdir(bus) else ():
        vendor, kind = number(slot, "vendor"), number(slot, "class")[:2]
        if kind == "12" or (kind == "03" and vendor in _GPU_VENDORS) or (vendor, kind) in _ACCELERATOR_CLASSES:
            modes = (number(slot, f"current_{part}_partition") for part in ("compute", "memory") if vendor == _AMD)
            partition = "".join(f" {mode}" for mode in modes if mode not in _WHOLE_GPU)
            found.add(f"{vendor}:{number(slot, 'device')}{partition}")
    return sorted(found)


def _accelerator_names(system: str) -> list[str]:
    from glob import glob  # Here, so that a load does not pay for it.

    nvidia = "".join(map(read_text, glob(f"{system}/proc/driver/nvidia/gpus/*/information")))
    amd = map(read_text, glob(f"{system}/sys/bus/pci/drivers/amdgpu/*/product_name"))
    return sorted({name.strip() for name in (*re.findall("Model:(.*)", nvidia), *amd)} - {"", "Unknown"})


def _drivers(system: str) -> list[str]:
    versions = {name: read_text(f"{system}/sys/module/{name}/version").strip() for name in _DRIVERS}
    # Sandboxed runtimes hide /sys/module.
    if not versions["nvidia"] and (
        match := re.search(r"\b\d{3}(\.\d+)+", read_text(f"{system}/proc/driver/nvidia/version"))
    ):
        versions["nvidia"] = match[0]
    return [f"{name} {version}" for name, version in versions.items() if version]
