"""The time saved that the status estimates for a torchrun Job without a probe, beside what the Job really saved."""

import sys

from benchmarks.report import table
from compilecache.support.objects import seconds
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import PROGRAMS, new_space

ROUNDS = 3


def seconds_of_a_job(space, name):
    spec = space.torch(restartPolicy="Never")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    spec["containers"][0]["command"] = [
        *launcher,
        "--no-python",
        sys.executable,
        "-c",
        (PROGRAMS / "ddp.py").read_text(),
    ]
    space.apply(manifests.workload("Job", name, spec, backoffLimit=0))
    pod = space.ended(name)
    assert pod["status"]["phase"] == "Succeeded", space.log(pod)
    ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]
    return seconds(ended["finishedAt"]) - seconds(ended["startedAt"])


def measure(cluster):
    with new_space(cluster, "bench") as space:
        space.with_cache()
        space.await_condition("Ready", "True")
        cold, warm = seconds_of_a_job(space, "cold"), seconds_of_a_job(space, "warm")
        estimate = eventually(lambda: space.status()["startup"]["estimatedSeconds"])
    return int(cold), int(warm), estimate, f"{estimate / (cold - warm):.2f}x"


def run(cluster):
    header = ["A cold Job, s", "A warm one, s", "Estimate, s", "of their difference"]
    table(header, *(measure(cluster) for _ in range(ROUNDS)))
