"""The throwaway cluster of hack/cluster, with images of this checkout."""

import hashlib
import os
import platform
from contextlib import contextmanager
from pathlib import Path

from hack.testbed.cluster import REPOSITORY, Cluster, run

SCRIPT = REPOSITORY / "hack/cluster/cluster"
FOLDER = Path(os.environ.get("CLUSTER_DIR", "/var/tmp/compilecache-cluster"))
BASE_IMAGE = "python:stand-in"


def obstacle():
    """Why this machine cannot host the cluster, if it cannot."""
    if platform.system() != "Linux":
        return "this is not Linux"
    checked = run(SCRIPT, "check", check=False)
    return (checked.stdout + checked.stderr).strip() if checked.returncode else ""


@contextmanager
def local_cluster(say=print):
    """One that is up already is used and left up, which makes working on a test quick."""
    say("Installing the cluster's programs and building the images. The first time takes a few minutes.")
    run(SCRIPT, "deps")
    run(SCRIPT, "base")
    tag = _source_hash()
    images = [_built(part, tag) for part in ("agent", "operator")]
    was_up = run(SCRIPT, "status", check=False).returncode == 0
    try:
        if not was_up:
            say("Starting a two-node cluster.")
            run(SCRIPT, "up")
        for image in (BASE_IMAGE, *images):
            run(SCRIPT, "load", image)
        with Cluster((SCRIPT, "exec"), "test", "localhost", tag, volumes=FOLDER / "run/volumes").connected() as cluster:
            yield cluster
    finally:
        if not was_up:
            run(SCRIPT, "down")


def _built(part, tag):
    name = f"compilecache-{part}"
    if not (FOLDER / f"{name}-{tag}.tar").exists():
        for older in FOLDER.glob(f"{name}-*.tar"):
            older.unlink()
        recipe = f"images/{part}/Containerfile"
        run(SCRIPT, "build", f"{name}:{tag}", "--build-arg", f"BASE=localhost/{BASE_IMAGE}", "-f", recipe, ".")
    return f"{name}:{tag}"


def _source_hash():
    patterns = ("operator/**/*.py", "images/*/*", "pyproject.toml", "constraints.txt")
    files = sorted(path for pattern in patterns for path in REPOSITORY.glob(pattern))
    return "h" + hashlib.sha256(b"\0".join(bytes(path) + path.read_bytes() for path in files)).hexdigest()[:12]
