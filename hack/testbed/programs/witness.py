"""A model whose every kernel follows from its name, so that a wrong file or result shows. It testifies in /testimony.

It needs a dependency, which is away while /testimony/outage exists.
"""

import hashlib
import os
import random
import signal
import socket
import sys
import time
from pathlib import Path

KERNELS, AT_THE_START, SIZE = 12, 4, 20_000
folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "/dev/shm"), "ab")
own, checked = [f"{os.environ['MODEL']}-{number}" for number in range(KERNELS)], set()


def content(name):
    return random.Random(name).randbytes(SIZE)


def open_noatime(path, flags):
    """Checking a file is not using it, and only what goes unused falls away."""
    return os.open(path, flags | os.O_NOATIME)


def testify(what, is_right):
    with open("/testimony/log", "a") as log:
        print(os.environ["HOSTNAME"], what, "right" if is_right else "WRONG", file=log)


def kernel(name):
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / name).exists():
        (folder / ".next.tmp").write_bytes(content(name))
        (folder / ".next.tmp").rename(path)
        checked.add(path)
    return path.read_bytes()


def compute(names):
    """From the cache's kernels, against what an empty cache gives."""
    results = (hashlib.sha256(b"".join(map(source, names))).digest() for source in (kernel, content))
    testify("result", len(set(results)) == 1)


def wait(seconds):
    for _ in range(seconds):
        if Path("/testimony/outage").exists():
            sys.exit("the dependency is away")
        time.sleep(1)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
wait(1)
compute(own[:AT_THE_START])
with socket.create_server(("", 8000), backlog=4096):
    while True:
        for path in set(folder.glob("[!.]*")) - checked:
            with open(path, "rb", opener=open_noatime) as file:
                testify("file", file.read() == content(path.name))
            checked.add(path)
        wait(random.randint(1, 8))
        compute([random.choice(own)])
