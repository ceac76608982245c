"""What our two containers cost a pod: at its start, and while it is idle."""

import time
import uuid

from benchmarks.report import interleaved, table
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import new_space

ROUNDS = 9
IDLE_SECONDS = 90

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
        idle(space)


def start_up(space):
    def seconds_to_start(spec, cache=None):
        name, created = f"p{uuid.uuid4().hex[:8]}", time.time()
        space.cluster.create("pods", space.name, manifests.pod(name, spec | {"nodeName": "node1"}, cache))
        time.sleep(3)  # Looking sooner would take CPU from the pod.
        started = float(eventually(lambda: space.log(space.pods(name)[0]).split()[0]))
        space.kubectl("delete", "pod", name)
        return started - created

    model = space.stand_in()
    model["containers"][0]["command"][2] = "date +%s.%N\n" + model["containers"][0]["command"][2]
    image = space.cluster.agent_image
    idlers = [
        {"name": "a", "image": image, "command": ["true"]},
        {
            "name": "b",
            "image": image,
            "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
            "restartPolicy": "Always",
        },
    ]
    seconds_to_start(model, manifests.NAME)
    found = interleaved(
        ROUNDS,
        {
            "the model alone": lambda: seconds_to_start(model),
            "with two containers that do nothing": lambda: seconds_to_start(model | {"initContainers": idlers}),
            "with ours, restoring a small cache": lambda: seconds_to_start(model, manifests.NAME),
        },
    )
    table(["Creation to the model's first instruction", "seconds"], *found.items())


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
