"""Builds the kit: python -m gpu_kit.build PYTHON_VERSION FOLDER"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parent
LARGEST = 55 << 20
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")  # Any glibc that torch runs on.


def build(python_version: str, target: Path) -> None:
    if not re.fullmatch(r"3\.\d+", python_version):
        sys.exit(f"write PYTHON_VERSION like 3.12, and not {python_version!r}")
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder, "kit")
        _add_wheels(python_version, kit / "wheels")
        shutil.copytree(SOURCE, kit / SOURCE.name, ignore=shutil.ignore_patterns("__pycache__", "run", "build.py"))
        shutil.copy(SOURCE / "run", kit)
        (kit / "built-for").write_text(f"Python {python_version} on Linux x86_64\n")
        size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
        if size >= LARGEST:
            sys.exit(f"the kit would be {size >> 20} MiB, and must stay under {LARGEST >> 20}")
        if (target / "built-for").exists():
            shutil.rmtree(target)
        shutil.copytree(kit, target)
    print(f"{target}: {size / (1 << 20):.1f} MiB. Copy it to the machine, and start its `run`.")


def _add_wheels(python_version: str, wheels: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, SOURCE.parent], check=True)
    machine = ["--only-binary=:all:", f"--python-version={python_version}", *(f"--platform={p}" for p in _PLATFORMS)]
    wanted = [f"--requirement={SOURCE.parent}/images/agent/requirements.txt"]
    wanted += [f"--constraint={SOURCE.parent}/constraints.txt"]
    subprocess.run([*pip, "download", *machine, *wanted, "--dest", wheels], check=True)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
