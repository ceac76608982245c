"""The throwaway cluster of hack/cluster, with images of this checkout."""

import hashlib
import os
import platform
from contextlib import contextmanager
from pathlib import Path

from hack.testbed.cluster import REPOSITORY, Cluster, CommandError, run

SCRIPT = REPOSITORY / "hack/cluster/cluster"
FOLDER = Path(os.environ.get("CLUSTER_DIR", "/var/tmp/compilecache-cluster"))
BASE_IMAGE = "python:stand-in"
HUB_ADDRESS = "10.200.0.1"  # Where pods find what `cluster exec` runs.


class BootError(Exception):
    pass


def obstacle():
    """Why this machine cannot host the cluster, if it cannot."""
    if platform.system() != "Linux":
        return "this is not Linux"
    checked = run(SCRIPT, "check", check=False)
    return (checked.stdout + checked.stderr).strip() if checked.returncode else ""


def is_up():
    return run(SCRIPT, "status", check=False).returncode == 0


def start(say=print):
    """One that is up already only gets the new images, which makes working on a test quick."""
    say("Installing the cluster's programs and building the images. The first time takes a few minutes.")
    run(SCRIPT, "deps")
    run(SCRIPT, "base")
    images = [_built(part, _source_hash()) for part in ("agent", "operator")]
    if not is_up():
        say("Starting a two-node cluster.")
        run(SCRIPT, "up")
    for image in (BASE_IMAGE, *images):
        run(SCRIPT, "load", image)


def stop():
    run(SCRIPT, "down")


def on_node(node, *command):
    pid = (FOLDER / "run" / node / "pid").read_text().strip()
    run(SCRIPT, "exec", "nsenter", "-t", pid, "--mount", "--net", *command)


def crash(pod):
    """Kills the process of a pod's one container, as a fault of its own would."""
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("//")[2]
    on_node(pod["spec"]["nodeName"], "ctr", "-n", "k8s.io", "task", "kill", "-s", "KILL", container)


@contextmanager
def dropping_packets_to(port):
    """Of any pod, as a firewall would."""

    def rule(action):
        for node in FOLDER.glob("run/node*/pid"):
            command = (
                "iptables",
                "--wait",
                "-t",
                "mangle",
                action,
                "FORWARD",
                "-p",
                "tcp",
                "--dport",
                port,
                "-j",
                "DROP",
            )
            on_node(node.parent.name, *command)

    rule("--insert")
    try:
        yield
    finally:
        rule("--delete")


def handle():
    return Cluster((SCRIPT, "exec"), "test", "localhost", _source_hash(), volumes=FOLDER / "run/volumes")


@contextmanager
def local_cluster(say=print):
    """Leaves it as it found it: up or down."""
    was_up = is_up()
    try:
        try:
            start(say)
        except CommandError as error:
            raise BootError(f"it did not boot: {str(error).strip().splitlines()[-1]}") from error
        with handle().connected() as cluster:
            yield cluster
    finally:
        if not was_up:
            stop()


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
