"""The key factors that describe the node. An unprivileged container can see them all."""

import os
import re

from compilecache.cache.units import digest
from compilecache.support.text import read_text

# What the kernel, the microcode or the hypervisor adds to the flags, and no compiler uses. Leaving these out keeps
# a fleet on one key through a kernel update. An unknown flag counts, since a needless miss is the lesser harm.
_NOT_INSTRUCTIONS = re.compile(
    r".*(tsc_\w+|_tsc|ssbd|ibrs|ibpb|stibp|apic|apicid|perfmon|perfctr|topology)(_\w+)?"
    r"|hypervisor|rep_good|cpuid(_fault)?|pti|md_clear|flush_l1d|arch_capabilities|invpcid_single|aperfmperf|ht"
    r"|hwp(_\w+)?|vmx|svm(_lock)?|ept(_ad)?|vpid|vnmi|tpr_shadow|flexpriority|npt|nrip_save|arat|ida|pts|pln|dtherm"
)
_GPU_VENDORS = {"10de", "1002", "8086"}  # NVIDIA, AMD, Intel; not the display chip of a management board.
_ACCELERATOR_CLASSES = {("1d0f", "08"), ("1ae0", "ff")}  # AWS Neuron and Google TPU, which do not use class 12.
_DRIVERS = ("nvidia", "amdgpu", "habanalabs", "neuron")


def hardware_factors(system: str = "/") -> dict[str, str]:
    factors = {
        "architecture": f"{os.uname().sysname}/{os.uname().machine}",
        "cpu": digest(" ".join(_cpu_flags(system)).encode()).hex()[:16],
        "accelerator": ",".join(_accelerators(system)),
        "driver": ",".join(_drivers(system)),
    }
    return {name: value for name, value in factors.items() if value}


def _cpu_flags(system: str) -> list[str]:
    try:
        with open(f"{system}/proc/cpuinfo") as file:
            # Only the first processor's: a node may have hundreds, and the kernel is slow to describe each.
            line = next((line for line in file if line.lower().startswith(("flags", "features", "isa"))), "")
    except OSError:
        return []
    return sorted(flag for flag in line.partition(":")[2].split() if not _NOT_INSTRUCTIONS.fullmatch(flag))


def _accelerators(system: str) -> list[str]:
    bus = f"{system}/sys/bus/pci/devices"

    def number(slot: str, name: str) -> str:
        return read_text(f"{bus}/{slot}/{name}").strip().removeprefix("0x")

    found = set()
    for slot in os.listdir(bus) if os.path.isdir(bus) else ():
        vendor, kind = number(slot, "vendor"), number(slot, "class")[:2]
        if kind == "12" or (kind == "03" and vendor in _GPU_VENDORS) or (vendor, kind) in _ACCELERATOR_CLASSES:
            found.add(f"{vendor}:{number(slot, 'device')}")
    return sorted(found)


def _drivers(system: str) -> list[str]:
    versions = {name: read_text(f"{system}/sys/module/{name}/version").strip() for name in _DRIVERS}
    # Sandboxed runtimes hide /sys/module.
    if not versions["nvidia"] and (
        match := re.search(r"\b\d{3}(\.\d+)+", read_text(f"{system}/proc/driver/nvidia/version"))
    ):
        versions["nvidia"] = match[0]
    return [f"{name} {version}" for name, version in versions.items() if version]
