"""What this machine has, as we read it and as its own tools tell."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from compilecache.keys.hardware import describe_hardware, hardware_factors
from gpu_kit.catalog import Workload
from gpu_kit.pod import search_path

_PACKAGES = ("torch", "triton", "jax", "transformers")
_PROGRAMS = ("ninja", "nvcc")
_IN_HOME = (".nv", ".triton", ".cupy", ".config", ".cache")
_QUERY = "name,pci.device_id,driver_version,compute_cap,mig.mode.current"


class Comparison(Struct):
    factor: str
    ours: str
    nvidia_smi: str
    agrees: bool | None = None  # None where the two do not speak of the same.


def versions() -> dict[str, str]:
    found = {"python": sys.version.split()[0], "kernel": os.uname().release}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def what_lacks(workload: Workload, device: str) -> str:
    """Returns why the workload cannot run here, or "" if it can."""
    if workload.is_for_a_gpu and device != "cuda":
        return "it needs a GPU"
    needs = workload.needs + (workload.needs_on_a_gpu if device == "cuda" else ())
    return next((f"{name} is not installed" for name in needs if not _is_installed(name)), "")


def _is_installed(name: str) -> bool:
    if name in _PROGRAMS:
        return bool(shutil.which(name, path=f"{search_path()}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"))
    return bool(find_spec(name))


def hardware(system: str = "/") -> list[Comparison]:
    ours, gpus = hardware_factors(system), _ask_nvidia_smi()
    # It writes 0x233010DE for the device 2330 of the vendor 10de.
    devices = sorted({f"{gpu[1][6:]}:{gpu[1][2:6]}".lower() for gpu in gpus})
    drivers = sorted({f"nvidia {gpu[2]}" for gpu in gpus})
    rows = [Comparison(name, ours.get(name, ""), "") for name in ("architecture", "cpu")]
    for name, theirs in (("accelerator", devices), ("driver", drivers)):
        agrees = set(theirs) <= set(ours.get(name, "").split(",")) if gpus else None
        rows.append(Comparison(name, ours.get(name, ""), ",".join(theirs), agrees))
    described = sorted({f"{gpu[0]}, compute capability {gpu[3]}, MIG {gpu[4]}" for gpu in gpus})
    return [*rows, Comparison("in words", describe_hardware(ours, system), "; ".join(described) or "no GPU")]


def _ask_nvidia_smi() -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={_QUERY}", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=15, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [fields for line in lines if len(fields := line.rsplit(", ", 4)) == 5]


def written_elsewhere(since: float, skipped: set[Path], seconds: float) -> Iterator[str]:
    """Yields the new files in those places that a framework may name outright, whatever HOME and TMPDIR say.

    Other programs' files are among them.
    """
    end = time.monotonic() + seconds
    in_home = (str(Path.home() / name) for name in _IN_HOME)
    for top in ("/dev/shm", *in_home, "/tmp", "/var/tmp", sys.prefix):
        for folder, folders, files in os.walk(top):
            if time.monotonic() > end:
                yield f"(the search was cut short in {top})"
                return
            folders[:] = [name for name in folders if name != "__pycache__" and Path(folder, name) not in skipped]
            for path in (Path(folder, name) for name in files):
                with suppress(OSError):
                    if path.lstat().st_mtime >= since and path not in skipped:
                        yield str(path)
