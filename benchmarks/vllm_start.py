"""What a real vLLM's start costs in a pod, beside the limit: a second start on a warm disk."""

import itertools
from statistics import median

from benchmarks.report import interleaved, table
from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import is_ready, new_space
from hack.testbed.vllm import Vllm, first_completion

ROUNDS = 5
LIMIT = "second start on a warm disk"
SHARED_FOLDERS = {
    name: f"/shared/{name}" for name in ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
}


class Starts:
    """Each method starts vLLM once, and returns what it said of its first completion."""

    def __init__(self, space, model):
        self.space, self.vllm = space, Vllm(space, model)
        self._numbers = itertools.count(1)
        space.with_cache()
        space.apply(space.claim("shared"))
        spec = self.vllm.spec({"ONCE": "1"})
        [container] = spec["containers"]
        self._command = container["command"] + container.pop("args")
        container["command"] = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]
        del container["readinessProbe"]
        space.apply(manifests.pod("idle", spec, cache=None))
        eventually(lambda: is_ready(space.pods("idle")[0]))

    def on_one_disk(self):
        return first_completion(self.space.kubectl("exec", "idle", "--", *self._command).stdout)

    def with_our_cache(self, env=(), **flags):
        return self._in_a_new_pod(self.vllm.spec(env, **flags), manifests.NAME)

    def with_a_shared_folder(self, env=(), **flags):
        spec = self.vllm.spec(SHARED_FOLDERS | dict(env), **flags)
        spec["containers"][0]["volumeMounts"].append({"name": "shared", "mountPath": "/shared"})
        spec["volumes"].append({"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}})
        return self._in_a_new_pod(spec, cache=None)

    def renamed(self):
        number = next(self._numbers)
        changes = {"port": 8000 + number, "served_model_name": f"name-{number}", "uvicorn_log_level": "warning"}
        return self.with_our_cache({"VLLM_LOGGING_LEVEL": "WARNING"}, **changes)

    def new_length(self):
        return 256 - next(self._numbers)

    def _in_a_new_pod(self, spec, cache):
        try:
            return self.vllm.start("new", spec, cache)[1]
        finally:
            self.vllm.stop("new")


def run(cluster, model="two-layers"):
    with new_space(cluster, "bench") as space:
        starts, seen = Starts(space, model), {}

        def cost(name, start):
            seen.setdefault(name, []).append(said := start())
            print(f"{name}: {said['cpu_seconds']:.1f}", flush=True)
            return said["cpu_seconds"]

        first_starts = starts.on_one_disk, starts.with_our_cache, starts.with_a_shared_folder
        found = {"cold": median(cost("cold", start) for start in first_starts)}
        contenders = {
            LIMIT: starts.on_one_disk,
            "new pod, restored": starts.with_our_cache,
            "after a changed port, served name and log level": starts.renamed,
            "after a changed `--max-model-len`": lambda: starts.with_our_cache(max_model_len=starts.new_length()),
            "plain shared folder: new pod": starts.with_a_shared_folder,
            "plain shared folder: after a changed `--max-model-len`": lambda: starts.with_a_shared_folder(
                max_model_len=starts.new_length()
            ),
        }
        found |= interleaved(ROUNDS, {name: lambda n=name: cost(n, contenders[n]) for name in contenders})

    def row(name):
        costs, built = [said["cpu_seconds"] for said in seen[name]], max(len(said["built"]) for said in seen[name])
        return name, found[name], f"{min(costs):.0f} to {max(costs):.0f}", f"{found[name] / found[LIMIT]:.2f}x", built

    table(["Launch to first completion", "CPU seconds", "Range", "of a warm disk", "Libraries built"], *map(row, found))
    outputs = [said["output"] for runs in seen.values() for said in runs]
    if any(output != outputs[0] for output in outputs):
        raise AssertionError(f"the outputs differ: {outputs}")
    print(f"\nAll {len(outputs)} starts gave the same text and log probabilities.")
