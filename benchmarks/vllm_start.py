"""From a pod's creation to a real vLLM's first token, beside the limit: a bare pod on a warm disk."""

import itertools
import time
from statistics import median

from benchmarks.report import interleaved, table
from hack.testbed import manifests
from hack.testbed.space import new_space
from hack.testbed.vllm import Vllm

ROUNDS = 5
LIMIT = "a bare pod on a warm disk"
SHARED_FOLDERS = {
    name: f"/shared/{name}" for name in ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
}


class Starts:
    """Each method starts vLLM in a new pod, and returns what it said of its first completion."""

    def __init__(self, space, model):
        self.space, self.vllm = space, Vllm(space, model)
        self._numbers = itertools.count(1)
        space.with_cache()
        space.apply(space.claim("shared"), space.claim("disk"))

    def on_one_disk(self):
        """Its home and its /tmp are as the pod before it left them."""
        return self._without_us(self.vllm.spec(), "disk", "/root", "/tmp")

    def with_our_cache(self, env=(), **flags):
        return self._in_a_new_pod(self.vllm.spec(env, **flags), manifests.NAME)

    def with_a_shared_folder(self, env=(), **flags):
        return self._without_us(self.vllm.spec(SHARED_FOLDERS | dict(env), **flags), "shared", "/shared")

    def after_harmless_edits(self):
        number = next(self._numbers)
        changes = {"port": 8000 + number, "served_model_name": f"name-{number}", "uvicorn_log_level": "warning"}
        changes["gpu_memory_utilization"] = (100 + number) / 1000
        return self.with_our_cache({"VLLM_LOGGING_LEVEL": "WARNING"}, **changes)

    def new_length(self):
        return 256 - next(self._numbers)

    def _without_us(self, spec, claim, *paths):
        spec["containers"][0]["volumeMounts"] += [{"name": claim, "mountPath": at, "subPath": at[1:]} for at in paths]
        spec["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
        return self._in_a_new_pod(spec, cache=None)

    def _in_a_new_pod(self, spec, cache):
        created = time.time()
        try:
            said = self.vllm.start("new", spec, cache)[1]
            return said | {"seconds": said["first_token_at"] - created}
        finally:
            self.vllm.stop("new")


def run(cluster, model="two-layers"):
    with new_space(cluster, "bench") as space:
        starts, seen = Starts(space, model), {}

        def cost(name, start):
            seen.setdefault(name, []).append(said := start())
            print(f"{name}: {said['seconds']:.1f}", flush=True)
            return said["seconds"]

        first_starts = starts.on_one_disk, starts.with_our_cache, starts.with_a_shared_folder
        found = {"cold": median(cost("cold", start) for start in first_starts)}
        contenders = {
            LIMIT: starts.on_one_disk,
            "restored": starts.with_our_cache,
            "after a changed port, name, log level and memory share": starts.after_harmless_edits,
            "after a changed `--max-model-len`": lambda: starts.with_our_cache(max_model_len=starts.new_length()),
            "plain shared folder": starts.with_a_shared_folder,
            "plain shared folder: after a changed `--max-model-len`": lambda: starts.with_a_shared_folder(
                max_model_len=starts.new_length()
            ),
        }
        found |= interleaved(ROUNDS, {name: lambda n=name: cost(n, contenders[n]) for name in contenders})

    def row(name):
        times, built = [said["seconds"] for said in seen[name]], max(len(said["built"]) for said in seen[name])
        spread, cpu = f"{min(times):.0f} to {max(times):.0f}", median(said["cpu_seconds"] for said in seen[name])
        return name, found[name], spread, f"{found[name] / found[LIMIT]:.2f}x", cpu, built

    header = ["Creation to first token", "Seconds", "Range", "of a warm disk", "vLLM's CPU seconds", "Libraries built"]
    table(header, *map(row, found))
    outputs = [said["output"] for runs in seen.values() for said in runs]
    if any(output != outputs[0] for output in outputs):
        raise AssertionError(f"the outputs differ: {outputs}")
    print(f"\nAll {len(outputs)} starts gave the same text and log probabilities.")
