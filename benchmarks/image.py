"""What an image lacks or holds: Python's bytecode, and a cache that was baked in."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.report import interleaved, table
from benchmarks.vllm_start import Starts
from hack.testbed import local, manifests
from hack.testbed.cluster import eventually, run
from hack.testbed.space import load_result, new_space

# As if the image had none, since the lent environments do.
NO_BYTECODE = {"PYTHONPYCACHEPREFIX": "/nowhere", "PYTHONDONTWRITEBYTECODE": "1"}
IMPORTS = "import time, torch, torch._inductor.compile_fx; print('{\"process_cpu_seconds\": %f}' % time.process_time())"
BAKED = "/tmp/torchinductor_root"


def measure(title, rounds, contenders):
    """Each contender returns the model's CPU seconds and our load's seconds. The first is the yardstick."""
    seen = {name: [] for name in contenders}

    def cost(name):
        seen[name].append(contenders[name]())
        print(f"{name}: {seen[name][-1][0]:.1f}", flush=True)
        return seen[name][-1][0]

    found = interleaved(rounds, {name: lambda name=name: cost(name) for name in contenders})

    def row(name):
        costs, loads = zip(*seen[name], strict=True)
        ratio = found[name] / next(iter(found.values()))
        return name, found[name], f"{min(costs):.1f} to {max(costs):.1f}", f"{ratio:.2f}x", float(median(loads))

    table([title, "CPU seconds", "Range", "of the first", "Our load, s"], *map(row, found))


def run_to_its_end(space, spec, cache):
    space.apply(manifests.pod("new", spec | {"restartPolicy": "Never"}, cache))
    pod = eventually(lambda: (pod := space.pods("new")[0])["status"]["phase"] == "Succeeded" and pod, 300, interval=1)
    said = json.loads(space.log(pod).splitlines()[-1])
    space.kubectl("delete", "pod", "new")
    return said["process_cpu_seconds"], load_result(pod)["seconds"] if cache else 0


def bytecode_of_torch(cluster):
    def imports(cache, env=()):
        spec = space.torch()
        [model] = spec["containers"]
        model["workingDir"] = "/usr"
        model["command"][-1], model["env"] = IMPORTS, [{"name": k, "value": v} for k, v in dict(env).items()]
        return run_to_its_end(space, spec, cache)

    with new_space(cluster, "bench") as space:
        space.with_cache(bytecode=True)
        imports(manifests.NAME)
        contenders = {
            "precompiled": lambda: imports(None),
            "no bytecode": lambda: imports(None, NO_BYTECODE),
            "no bytecode, restored with `spec.bytecode`": lambda: imports(manifests.NAME),
        }
        measure("Importing torch and Inductor", 9, contenders)


def bytecode_of_vllm(cluster):
    def ours(cache):
        pod, said = starts.vllm.start("new", starts.vllm.spec(), cache)
        starts.vllm.stop("new")
        return said["cpu_seconds"], load_result(pod)["seconds"]

    with new_space(cluster, "bench") as space:
        starts = Starts(space, "two-layers")
        space.apply(manifests.compile_cache("bytecode", bytecode=True))
        contenders = {
            "precompiled, restored": lambda: ours(manifests.NAME),
            "no bytecode, restored with `spec.bytecode`": lambda: ours("bytecode"),
            "no bytecode, plain shared folder": lambda: (starts.with_a_shared_folder(NO_BYTECODE)["cpu_seconds"], 0),
        }
        for fill in contenders.values():
            fill()
        measure("vLLM's launch to its first completion", 5, contenders)


def seed(cluster):
    with new_space(cluster, "bench") as space, tempfile.TemporaryDirectory(dir=cluster.volumes) as folder:
        spec = space.torch(16)
        [model] = spec["containers"]
        baking = model | {"volumeMounts": [*model["volumeMounts"], {"name": "baked", "mountPath": BAKED}]}
        volume = {"name": "baked", "hostPath": {"path": f"{folder}/baked", "type": "DirectoryOrCreate"}}
        run_to_its_end(space, spec | {"containers": [baking], "volumes": [*spec["volumes"], volume]}, None)
        Path(folder, "Containerfile").write_text(f"FROM {model['image']}\nCOPY baked {BAKED}\n")
        run(local.SCRIPT, "build", "baked:bench", folder)
        cluster.load("baked:bench")
        model["image"] = "localhost/baked:bench"

        header = {"from": f"{BAKED}/precompiled_headers", "to": f"{BAKED[1:]}/precompiled_headers"}
        space.with_cache(mode="ReadOnly")  # So that every pod is a first one.
        space.apply(
            manifests.compile_cache("seeded", mode="ReadOnly", seed=[{"from": BAKED, "to": "inductor"}, header])
        )
        contenders = {
            "without compilecache": lambda: run_to_its_end(space, spec, None),
            "first pod, with `spec.seed`": lambda: run_to_its_end(space, spec, "seeded"),
        }
        measure("A process up to its first call, with its cache in the image", 11, contenders)
        print(f"\nA first pod without `spec.seed`, once: {run_to_its_end(space, spec, manifests.NAME)[0]:.1f}")
