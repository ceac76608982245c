"""A real vLLM on the cluster, judged by its compiler's launches, its own log and its output."""

import re

import pytest

from compilecache.api.names import ROOT
from hack.testbed.cluster import eventually
from hack.testbed.commands import said, warm
from hack.testbed.manifests import NAME, compile_cache, workload
from hack.testbed.space import load_result
from hack.testbed.vllm import Vllm, first_completion
from tests.helpers import stored_content
from tests.layouts import VLLM_PATHS

LOADED_ITS_MODEL = "Directly load AOT compilation"
PLANTED = {"VLLM_API_KEY": "hunter2", "TRITON_AWS_SECRET_ACCESS_KEY": "hunter2"}
SAME_STORE = {"claimName": NAME, "subPath": NAME}


def kinds(paths):
    """With every hash taken out."""
    return {re.sub(r"[a-z0-9]{40,}|(?<=/)[a-z0-9]{2}(?=/)", "*", path) for path in paths}


def files_in(space, pod):
    return space.kubectl("exec", pod, "-c", "model", "--", "sh", "-c", f"cd {ROOT}; find vllm -type f").stdout.split()


def hash_folders(paths):
    return {path.split("/")[3] for path in paths if "/torch_aot_compile/" in path}


def await_counts(space, **counts):
    eventually(lambda: space.status()["pods"].items() >= counts.items())


@pytest.mark.usefixtures("local_only")
def test_it_starts_warm_after_every_rollout_with_equal_output(space):
    space.with_cache()
    vllm = Vllm(space, "two-layers")

    pod, cold = vllm.start("cold", vllm.spec(PLANTED))
    first_key = load_result(pod)["key"]
    assert (load_result(pod)["status"], bool(cold["built"])) == ("miss", True)
    assert kinds(files_in(space, "cold")) == kinds(VLLM_PATHS)
    vllm.stop("cold")

    pod, restored = vllm.start("restored", vllm.spec(PLANTED))
    assert (restored["built"], restored["output"]) == ([], cold["output"])
    assert LOADED_ITS_MODEL in space.log(pod)
    assert b"hunter2" not in stored_content(space.cluster.volumes / f"{space.name}-{NAME}" / NAME)
    vllm.stop("restored")

    harmless = PLANTED | {"VLLM_API_KEY": "hunter3", "VLLM_LOGGING_LEVEL": "DEBUG"}
    flags = {"port": 8001, "served_model_name": "other", "gpu_memory_utilization": 0.2, "seed": 7}
    pod, renamed = vllm.start("renamed", vllm.spec(harmless | {"NCCL_DEBUG": "INFO"}, **flags))
    assert (load_result(pod)["key"], renamed["built"], renamed["output"]) == (first_key, [], cold["output"])
    assert LOADED_ITS_MODEL in space.log(pod)
    vllm.stop("renamed")

    pod, shorter = vllm.start("shorter", vllm.spec(PLANTED, max_model_len=128))
    assert (load_result(pod)["inherited_from"], load_result(pod)["differs"]) == (first_key, ["arg:--max-model-len"])
    assert (shorter["built"], shorter["output"]) == ([], cold["output"])
    assert LOADED_ITS_MODEL not in space.log(pod)
    assert len(hash_folders(files_in(space, "shorter"))) == 2
    await_counts(space, warm=1, inherited=1, recompiled=0)
    vllm.stop("shorter")

    pod, second = vllm.start("second", vllm.spec(PLANTED, max_model_len=128))
    assert (second["built"], second["output"]) == ([], cold["output"])
    assert LOADED_ITS_MODEL in space.log(pod)
    assert len(hash_folders(files_in(space, "second"))) == 1
    vllm.stop("second")
    assert (space.events("Recompiled"), space.condition("Degraded")["status"]) == ([], "False")

    space.apply(compile_cache("any-build", storage=SAME_STORE, key={"ignore": ["env:UNMENDED"]}))
    pod, unmended = vllm.start("unmended", vllm.spec(PLANTED | {"UNMENDED": "1"}), cache="any-build")
    assert (load_result(pod)["key"], unmended["output"]) == (first_key, cold["output"])
    assert "Compiling model again" in space.log(pod)
    degraded = space.await_condition("Degraded", "True", "Recompiled", cache="any-build")
    assert "vllm was given 1 compiled results and built 1 anew, likely because it could not load" in degraded["message"]
    assert space.status("any-build")["pods"]["recompiled"] == 1


@pytest.mark.usefixtures("local_only")
def test_after_a_warm_up_a_scale_from_zero_compiles_nothing_and_the_time_saved_is_what_was_measured(space):
    def deployment(**flags):
        spec = vllm.spec(**flags) | {"restartPolicy": "Always"}
        return workload("Deployment", "model", spec, replicas=0)

    space.with_cache()
    space.await_condition("Ready", "True")
    vllm = Vllm(space, "two-layers")
    [first] = warm(space, deployment())
    built = {count["kind"]: count["built"] for count in first["counts"] if count["framework"] == "vllm"}
    assert (first["status"], min(built["graphs"], built["kernels"]) > 0) == ("warmed", True)

    pod, alone = vllm.start("alone", vllm.spec())
    cold, own = (
        int(re.search(r"Ready after (\d+)s", text)[1])
        for text in (first["message"], space.await_event("StartedWarm", pod)["message"])
    )
    assert eventually(lambda: space.status()["startup"]["secondsSaved"]) == pytest.approx(cold - own, rel=0.2)
    explained = f"vllm graphs: restored {built['graphs']}, used {built['graphs']}, built 0"
    eventually(lambda: explained in said(space, "explain", "alone").stdout)
    vllm.stop("alone")

    [second] = warm(space, deployment(max_model_len=128))
    assert (second["status"], second["keys"] != first["keys"]) == ("warmed", True)
    space.apply(deployment(max_model_len=128))
    space.kubectl("scale", "deployment/model", "--replicas=2")
    space.kubectl("rollout", "status", "deployment/model", "--timeout=20m")
    pods = space.pods("model")
    for pod in pods:
        completion = first_completion(space.log(pod))
        assert (completion["built"], completion["output"], LOADED_ITS_MODEL in space.log(pod)) == (
            [],
            alone["output"],
            True,
        )
    assert [load_result(pod)["key"] for pod in pods] == second["keys"] * 2
