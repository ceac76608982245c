"""What a torch.compile model's first call costs in a new pod, beside the limit: a second process on a warm disk."""

import json

from benchmarks.report import interleaved, table
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import is_ready, new_space

ROUNDS = 5


class Pods:
    def __init__(self, space):
        self.space = space
        self.spec = space.torch(16, terminationGracePeriodSeconds=10)
        [self.model] = self.spec["containers"]
        self.program = self.model.pop("command") + self.model.pop("args")
        self.model["command"] = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]

    def start(self, name, cache=manifests.NAME, **env):
        model = self.model | {"env": [{"name": variable, "value": value} for variable, value in env.items()]}
        self.space.apply(manifests.pod(name, self.spec | {"containers": [model]}, cache))
        eventually(lambda: is_ready(self.space.pods(name)[0]))

    def call(self, name):
        output = self.space.kubectl("exec", name, "-c", "model", "--", *self.program).stdout
        return json.loads(output)["cpu_seconds"]

    def call_in_a_new_pod(self, **options):
        self.start("new", **options)
        try:
            return self.call("new")
        finally:
            self.space.kubectl("delete", "pod", "new")


def run(cluster):
    with new_space(cluster, "bench") as space:
        space.with_cache()
        pods = Pods(space)
        pods.start("warm-disk", cache=None)
        pods.call("warm-disk")
        for env in ({}, {"TMPDIR": "/tmp"}):
            pods.call_in_a_new_pod(**env)
        found = interleaved(
            ROUNDS,
            {
                "cold": lambda: pods.call_in_a_new_pod(cache=None),
                "new pod, Inductor's folder alone restored": lambda: pods.call_in_a_new_pod(TMPDIR="/tmp"),
                "new pod, restored by compilecache": pods.call_in_a_new_pod,
                "second process on a warm disk": lambda: pods.call("warm-disk"),
            },
        )
    limit = found["second process on a warm disk"]
    table(["First call", "CPU seconds", "of the limit"], *((name, s, f"{s / limit:.2f}x") for name, s in found.items()))
