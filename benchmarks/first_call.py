"""What a torch.compile model's first call costs in a pod, beside the limit: a second process on a warm disk."""

import itertools
import json
import subprocess
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks.report import chart, interleaved, table
from hack.testbed import manifests
from hack.testbed.cluster import REPOSITORY, eventually
from hack.testbed.space import is_ready, new_space

ROUNDS = 11  # One call can take half as long again as the next, and the differences of interest are a tenth.
LIMIT = "second process on a warm disk"
LIVE = "running replica, with live sharing"


class Pods:
    """They idle until the model is run in them, so that its arguments are no part of their key."""

    def __init__(self, space):
        self.space = space
        self.spec = space.torch(terminationGracePeriodSeconds=10)
        [self.model] = self.spec["containers"]
        self.program = self.model["command"]
        self.model["command"] = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]

    def start(self, name, cache=manifests.NAME, **env):
        model = self.model | {"env": [{"name": variable, "value": str(value)} for variable, value in env.items()]}
        self.space.apply(manifests.pod(name, self.spec | {"containers": [model]}, cache))
        eventually(lambda: is_ready(self.space.pods(name)[0]))

    @contextmanager
    def serving(self, name):
        """Yields a function from a batch size to the CPU seconds of that call."""

        def call(rows):
            print(rows, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["cpu_seconds"]

        command = [*self.space.cluster.prefix, "kubectl", "exec", "-i", "-n", self.space.name, name, "-c", "model"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, "--", *self.program], **pipes) as process:
            yield call

    def calls(self, name, *sizes):
        """The cost of a new process's last call."""
        with self.serving(name) as call:
            return [call(rows) for rows in sizes][-1]

    def call_in_a_new_pod(self, **options):
        self.start("new", **options)
        try:
            return self.calls("new", 16)
        finally:
            self.space.kubectl("delete", "pod", "new")

    def call_at_a_pods_start(self):
        """Here the model's imports race the operator's word on its image."""
        self.space.apply(manifests.pod("new", self.space.torch(16, restartPolicy="Never")))
        try:
            pod = eventually(
                lambda: (pod := self.space.pods("new")[0])["status"]["phase"] == "Succeeded" and pod, 300, 3
            )
            return json.loads(self.space.log(pod).splitlines()[-1])["cpu_seconds"]
        finally:
            self.space.kubectl("delete", "pod", "new")


def report(title, found):
    table(
        [title, "CPU seconds", "of a warm disk"], *((name, s, f"{s / found[LIMIT]:.2f}x") for name, s in found.items())
    )


def run(cluster):
    with new_space(cluster, "bench") as space:
        space.with_cache(liveSharing=True)
        space.apply(manifests.compile_cache("folder-only"))
        pods, flags = Pods(space), itertools.count()
        pods.start("warm-disk", cache=None)
        pods.calls("warm-disk", 16)
        contenders = {
            "cold": lambda: pods.call_in_a_new_pod(cache=None),
            "new pod, Inductor's folder alone restored": lambda: pods.call_in_a_new_pod(
                cache="folder-only", TMPDIR="/tmp"
            ),
            "new pod, restored": pods.call_at_a_pods_start,
            "first pod after a changed flag": lambda: pods.call_in_a_new_pod(FLAG=next(flags)),
            LIMIT: lambda: pods.calls("warm-disk", 16),
        }
        for fill_the_store in (*list(contenders.values())[1:3], pods.call_in_a_new_pod):
            fill_the_store()
        report("First call", found := interleaved(ROUNDS, contenders))
        (REPOSITORY / "docs/first-call.svg").write_text(chart("CPU seconds of a model's first call", found))
        report("First call on a new shape", new_shapes(pods))


def new_shapes(pods):
    for name in ("first", "second"):
        pods.start(name)
    # Torch compiles at most eight shapes of one function, so each seven get new processes.
    rounds = [costs for start in (100, 107, 114) for costs in meet_shapes(pods, range(start, start + 7))]
    return {name: median(costs[name] for costs in rounds) for name in ("cold", LIVE, LIMIT)}


def meet_shapes(pods, sizes):
    """Both finders have been running, and idle, for as long: on so short a call, either would show."""

    def pick_ups():
        return pods.space.log(pods.space.pods("second")[0], "compile-cache-save").count("picked up")

    with ExitStack() as stack:
        processes = [stack.enter_context(pods.serving(pod)) for pod in ("first", "second", "warm-disk", "warm-disk")]
        first, second, compiler, neighbour = processes
        for call in processes:
            call(16)
        finders = [(LIVE, second), (LIMIT, neighbour)]
        for rows in sizes:
            before, cold = pick_ups(), compiler(rows)
            first(rows)
            eventually(lambda before=before: pick_ups() > before, interval=2)
            yield {"cold": cold} | {name: call(rows) for name, call in (finders if rows % 2 else reversed(finders))}
