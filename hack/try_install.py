"""Installs as users do, and runs a real model cold and then warm: from outside the checkout, and not as root.

python -m hack.try_install [PYTHON], where PYTHON is one that any user may run. The git install takes HEAD.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hack.testbed.cluster import REPOSITORY, run
from hack.testbed.space import PROGRAMS

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}


def try_one(source, folder, python):
    home = folder / "home"
    home.mkdir(parents=True)
    home.chmod(0o777)
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    run(sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install", source)
    # The model borrows this environment's torch, which compilecache itself never sees.
    model = [
        "env",
        f"PYTHONPATH={sysconfig.get_path('purelib')}",
        python,
        shutil.copy(PROGRAMS / "model.py", home),
        "16",
    ]

    def compilecache(*arguments):
        env = {"HOME": str(home), "PATH": f"{folder}/venv/bin:/usr/bin:/bin", "USER": "nobody"}
        return subprocess.check_output([folder / "venv/bin/compilecache", *arguments], cwd=home, env=env, **NOBODY)

    cold = json.loads(compilecache("run", "--", *model))
    compilecache("clear")
    warm = json.loads(compilecache("run", "--", *model))
    print(f"{source}\n  cold: {cold}\n  warm: {warm}")
    assert cold["kernels_built"] > 0
    assert (warm["kernels_built"], warm["headers_built"], warm["equals_eager"]) == (0, 0, True)
    compilecache("run", "--replicas=2", "--log-dir=logs", "--", "true")
    print(f"  private caches for replicas: {json.loads((home / 'logs/summary.json').read_text())['private_caches']}")


with tempfile.TemporaryDirectory(dir="/tmp") as name:
    work = Path(name)
    work.chmod(0o755)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", work, REPOSITORY)
    for place, source in {"w": next(work.glob("*.whl")), "g": f"git+file://{REPOSITORY}"}.items():
        try_one(source, work / place, (sys.argv[1:] or [sys.executable])[0])
