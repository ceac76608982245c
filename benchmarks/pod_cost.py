"""What our two containers cost a pod: at its start, and while it is idle."""

import os
import random
import shutil
import time
import uuid
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks.report import interleaved, table
from compilecache.keys.code import CodeReader
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.mount import poor_mount
from hack.testbed.space import new_space

ROUNDS = 9
IDLE_SECONDS = 90

# When the model starts, and when no file waits any longer.
TIMES = """date +%s.%N
while [ -d /var/cache/compilecache/.compilecache/waiting ]; do sleep 0.05; done
date +%s.%N
"""
MANY_FILES = """
import os
for n in range(10_000):
    os.makedirs(folder := f"{os.environ['TRITON_CACHE_DIR']}/{n // 8:052}", exist_ok=True)
    open(f"{folder}/{n}.bin", "wb").write(os.urandom(2000))
"""
# For the sidecar's two processes: CPU ticks, and kilobytes with shared pages split between their users.
USAGE = """
pids = ["1", *open("/proc/1/task/1/children").read().split()]
print(sum(int(field) for pid in pids for field in open(f"/proc/{pid}/stat").read().split()[13:15]))
print(sum(int(l.split()[1]) for pid in pids for l in open(f"/proc/{pid}/smaps_rollup") if l.startswith("Pss:")))
print(sum(int(l.split()[1]) for pid in pids for l in open(f"/proc/{pid}/smaps_rollup") if l.startswith("Rss:")))
"""


def run(cluster):
    with new_space(cluster, "bench") as space:
        space.with_cache()
        start_up(space)
        end(space)
        idle(space)


def start_up(space):
    def seconds_to_start(title, spec, cache=manifests.NAME):
        name, created = f"p{uuid.uuid4().hex[:8]}", time.time()
        space.cluster.create("pods", space.name, manifests.pod(name, spec | {"nodeName": "node1"}, cache))
        time.sleep(5)  # Looking sooner would take CPU from the pod.
        _, said = space.serving(name)
        started, released = map(float, said[:2])
        waits.setdefault(title, []).append(released - started)
        space.kubectl("delete", "pod", name)
        return started - created

    def with_volume(folder, script=TIMES):
        mounts = {"volumeMounts": [{"name": "volume", "mountPath": "/volume"}]}
        return model(mounts, script) | {"volumes": [{"name": "volume", "hostPath": {"path": str(folder)}}]}

    def model(container=None, script=TIMES):
        spec = space.stand_in(container)
        spec["containers"][0]["command"][2] = script + spec["containers"][0]["command"][2]
        return spec

    image, waits, idlers = space.cluster.agent_image, {}, two_idle_containers(space)
    with volumes(space) as (checkout, data, hanging):
        pods = {
            "the model alone": (model(), None),
            "with two containers that do nothing": (model() | {"initContainers": idlers}, None),
            "with ours, and an image by its digest": (model(),),
            "with an image on a tag": (model({"image": image}),),
            "with a checkout of 2,000 files": (with_volume(checkout),),
            "with a million data files": (with_volume(data),),
            "with a FUSE mount that hangs": (with_volume(hanging, "date +%s.%N; echo inf\n"),),  # Its files never come.
        }
        contenders = {title: partial(seconds_to_start, title, *pod) for title, pod in pods.items()}
        for fill_the_store in contenders.values():
            fill_the_store()
        waits.clear()
        found = interleaved(ROUNDS, contenders)
        reading = interleaved(ROUNDS, {"checkout": partial(seconds_to_read, checkout)})["checkout"]
    table(
        ["From creation", "To the first instruction, s", "Files wait, s", "At most"],
        *((title, seconds, median(waits[title]), max(waits[title])) for title, seconds in found.items()),
    )
    print(f"\nReading the checkout takes {reading:.2f} s.")


def two_idle_containers(space):
    sidecar = {"command": ["sh", "-c", "trap exit TERM; sleep inf & wait"], "restartPolicy": "Always"}
    image = {"image": space.cluster.agent_image}
    return [{"name": "a", "command": ["true"]} | image, {"name": "b"} | sidecar | image]


def end(space):
    """From the model's last instruction, or from a deletion, until the pod has given up its accelerator."""

    def seconds_to_end(is_a_job, more, cache=None):
        name = f"p{uuid.uuid4().hex[:8]}"
        spec = space.stand_in(pod=more | {"nodeName": "node1", "restartPolicy": "Never"})
        if is_a_job:
            spec["containers"][0]["command"][2] = (
                f"(ONCE=1; {spec['containers'][0]['command'][2]}); sleep 4; date +%s.%N"
            )
        space.cluster.create("pods", space.name, manifests.pod(name, spec, cache))
        time.sleep(5 + random.random())  # At any point of the kubelet's second.
        began = time.time()
        if not is_a_job:
            space.cluster.delete("pods", space.name, name)
        eventually(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in pods(name)), interval=0.05)
        ended = time.time()
        return ended - (float(space.log(pods(name)[0]).split()[-1]) if is_a_job else began)

    def pods(name):
        return space.cluster.items("pods", space.name, f"app={name}")

    kinds = {
        "the model alone": ({},),
        "with two containers that do nothing": ({"initContainers": two_idle_containers(space)},),
        "with ours": ({}, manifests.NAME),
    }
    contenders = {
        (title, job): partial(seconds_to_end, job, *kind) for title, kind in kinds.items() for job in (True, False)
    }
    found = interleaved(ROUNDS, contenders)
    table(
        ["To the pod's end, s", "A Job's", "A deleted one"], *((name, found[name, 1], found[name, 0]) for name in kinds)
    )


def seconds_to_read(folder):
    began = time.monotonic()
    CodeReader(str(folder), is_a_volume=True).read(60, may_skip_private=False)
    return time.monotonic() - began


@contextmanager
def volumes(space):
    """Yields folders with a checkout, with data files, and on a mount whose listings never end."""
    top = space.cluster.volumes / f"{space.name}-volumes"
    checkout, data, backing, hanging = (top / name for name in ("checkout", "data", "backing", "hanging"))
    try:
        for number in range(2000):
            (folder := checkout / f"package{number // 10}").mkdir(parents=True, exist_ok=True)
            (folder / f"module{number}.py").write_bytes(os.urandom(15_000))
        for shard in range(1000):
            (folder := data / f"shard{shard}").mkdir(parents=True)
            (top / "sample").touch()
            for number in range(1000):
                os.link(top / "sample", f"{folder}/{number}.jpg")
            (top / "sample").unlink()
        with poor_mount(backing, hanging):
            (backing / "hang-listings").touch()
            yield checkout, data, hanging
    finally:
        shutil.rmtree(top, ignore_errors=True)


def idle(space):
    def usage():
        output = space.kubectl("exec", "idle", "-c", "compile-cache-save", "--", "python", "-c", USAGE).stdout
        return time.monotonic(), *map(int, output.split())

    space.start("idle", space.stand_in())
    space.kubectl("exec", "idle", "--", "python", "-c", MANY_FILES)
    eventually(lambda: [event for event in space.events("Saved") if "saved 1000" in event["message"]])
    time.sleep(5)
    before = usage()
    time.sleep(IDLE_SECONDS)
    now, ticks, shared, resident = usage()
    share = (ticks - before[1]) / (now - before[0])
    print(f"\nAn idle sidecar over 10,000 files: {share:.2f}% of a core, {shared * 1.024e-3:.0f} MB", end="")
    print(f" ({resident * 1.024e-3:.0f} MB if pages that its two processes share count twice).")
