"""The product's story on a cluster, one step at a time. The demo tells it, and the tests judge it."""

import json

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import is_ready

FIRST_SHAPE, DRAIN_SHAPE = 16, 48
_COMPILE_TIME = 600


class Story:
    def __init__(self, space):
        self.space = space

    def apply_at_once(self, *objects):
        """With the model's Deployment. Returns its first pod."""
        space = self.space
        pod = space.torch(FIRST_SHAPE, "--serve", DRAIN_SHAPE, affinity=manifests.apart("model"))
        pod["containers"][0]["env"].append({"name": "PATIENT", "value": "1"})
        space.apply(*objects, manifests.workload("Deployment", "model", pod))
        return eventually(lambda: space.pods("model")[0])

    def await_first_call(self, replica):
        """Returns the pod, and the cost of its first call."""
        eventually(lambda: is_ready(self.space.pods("model")[replica]), _COMPILE_TIME, interval=1)
        pod = self.space.pods("model")[replica]
        return pod, _calls(self.space.log(pod))[0]

    def await_all_saved(self):
        """After a long compile the first save does not wait for quiet, and leaves the newest kernels to a second."""
        eventually(lambda: "unfinished" not in self.space.events("Saved")[-1]["message"])

    def scale(self, replicas):
        self.space.cluster.patch("deployments", self.space.name, "model", {"spec": {"replicas": replicas}})

    def roll_out(self, **change):
        """Changes the model container, starts one pod, and returns as `await_first_call` does."""
        if self.space.pods("model"):
            self.drain_all()
        spec = {"replicas": 1, "template": {"spec": {"containers": [{"name": "model"} | change]}}}
        self.space.kubectl("patch", "deployment", "model", "-p", json.dumps({"spec": spec}))
        return self.await_first_call(0)

    def drain_all(self):
        """Returns the cost of the call that one of the pods made while draining."""
        space, pods = self.space, self.space.pods("model")
        self.scale(0)
        call = _calls(space.kubectl("logs", "--follow", pods[0]["metadata"]["name"]).stdout)[-1]
        eventually(lambda: not space.cluster.items("pods", space.name, "app=model"), 180)
        return call


def _calls(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]
