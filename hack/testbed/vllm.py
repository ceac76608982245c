"""A real vLLM in pods of the throwaway cluster, which lends them this machine's copy."""

import json
import sys

from hack import engines
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.local import BASE_IMAGE
from hack.testbed.space import PROGRAMS, lent_folders

_START_TIME = 1200
_FLAGS = {
    "host": "127.0.0.1",
    "port": 8000,
    "served_model_name": "small",
    "max_model_len": 256,
    "max_num_seqs": 2,
    "max_num_batched_tokens": 256,
    "kv_cache_memory_bytes": 100_000_000,
    "gpu_memory_utilization": 0.1,
    "dtype": "float32",
}
_VARIABLES = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "READY_FILE": "/dev/shm/ready",
}


class Vllm:
    def __init__(self, space, model):
        """`model` is "whole" or "two-layers"."""
        self.space = space
        self._folder = engines.vllm()
        self._model = self._folder / "models" / model

    def spec(self, env=(), **flags):
        """The spec of a pod that runs programs/vllm_server.py."""
        mounts, volumes = lent_folders("/usr", sys.base_prefix, self._folder)
        # Unlike the lent folders, this one is looked through for code, as a user's volume of weights would be.
        mounts.append({"name": "weights", "mountPath": "/weights", "readOnly": True})
        volumes.append({"name": "weights", "hostPath": {"path": str(self._model)}})
        # Under the engine's name, since only then are the engine's own flags known to be harmless.
        mounts.append({"name": "lent-launcher", "mountPath": "/launcher/vllm", "readOnly": True})
        volumes.append({"name": "lent-launcher", "hostPath": {"path": str(PROGRAMS / "vllm_server.py")}})
        arguments = (
            part for name, value in (_FLAGS | flags).items() for part in (f"--{name.replace('_', '-')}", value)
        )
        model = {
            "name": "model",
            "image": f"localhost/{BASE_IMAGE}",
            "command": [f"{self._folder}/bin/python", "/launcher/vllm", "serve"],
            "workingDir": "/weights",
            "args": list(map(str, ["/weights", *arguments])),
            "env": [{"name": name, "value": value} for name, value in (_VARIABLES | dict(env)).items()],
            "volumeMounts": [*mounts, {"name": "shm", "mountPath": "/dev/shm"}],
            "readinessProbe": {"exec": {"command": ["test", "-e", "/dev/shm/ready"]}, "periodSeconds": 5},
        }
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory"}})
        return {
            "containers": [model],
            "volumes": volumes,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 60,
        }

    def start(self, name, spec, cache=manifests.NAME):
        """Returns the pod once it is Ready, and what it said of its first completion."""
        self.space.cluster.create("pods", self.space.name, manifests.pod(name, spec, cache))

        def ready_or_ended():
            [pod] = self.space.pods(name)
            [model] = pod["status"]["containerStatuses"]
            return (model["ready"] or "terminated" in model["state"]) and pod

        pod = eventually(ready_or_ended, _START_TIME, interval=2)
        return pod, first_completion(self.space.log(pod))

    def stop(self, name):
        self.space.kubectl("delete", "pod", name)


def first_completion(log):
    said = [line for line in log.splitlines() if line.startswith('{"cpu_seconds"')]
    if not said:
        raise RuntimeError(f"vLLM gave no completion:\n{log[-5000:]}")
    return json.loads(said[0])
