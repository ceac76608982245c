"""A model whose every kernel follows from its name, so that a wrong file shows. It testifies in /testimony."""

import os
import random
import signal
import sys
import time
from pathlib import Path

KERNELS, SIZE = 12, 20_000
folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "/dev/shm"), "ab")


def content(name):
    return random.Random(name).randbytes(SIZE)


def unseen(path, flags):
    """Checking a file is not using it, and only what goes unused falls away."""
    return os.open(path, flags | os.O_NOATIME)


def testify(*words):
    with open("/testimony/log", "a") as log:
        print(os.environ["HOSTNAME"], *words, file=log)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
folder.mkdir(parents=True, exist_ok=True)
own, checked = [f"{os.environ['MODEL']}-{number}" for number in range(KERNELS)], set()
while True:
    for path in set(folder.glob("[!.]*")) - checked:
        with open(path, "rb", opener=unseen) as file:
            testify("right" if file.read() == content(path.name) else "WRONG", path.name)
        checked.add(path)
    if (path := folder / random.choice(own)) not in checked:
        (folder / ".next.tmp").write_bytes(content(path.name))
        (folder / ".next.tmp").rename(path)
        checked.add(path)
    time.sleep(random.uniform(1, 8))
