"""Healing and pauses, as far as they rest on what a real kubelet does and reports. tests/controller has the rest."""

import time

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import load_result

PROBED = {
    "startupProbe": {"exec": {"command": ["test", "-e", "/dev/shm/serving"]}, "periodSeconds": 1, "failureThreshold": 4}
}


def poison(space, writer):
    """The pod that wrote it runs on, as it never has to load it."""
    space.await_event("Saved", writer)
    saves = len(space.events("Saved"))
    space.compile_in(writer["metadata"]["name"], "poison")
    eventually(lambda: len(space.events("Saved")) > saves)


def await_replacement(space, pod):
    space.await_event("Quarantined", pod)
    space.await_event("Saved", pod)


@pytest.mark.parametrize("failure", [{}, {"container": PROBED, "HANG": "1"}], ids=["crashes", "never gets Ready"])
def test_a_cache_on_which_the_model_fails_is_replaced_for_everyone(space, failure):
    space.with_cache()
    spec = space.stand_in(**failure)
    poison(space, space.start("writer", spec)[0])

    first, said = space.start("first", spec)
    assert (load_result(first)["files"], said) == (2, ["built a"])
    assert "the cold attempt worked" in space.await_event("CacheKept", first)["message"]
    space.await_condition("Degraded", "True", "CacheSuspect")

    second, said = space.start("second", spec)
    assert (load_result(second)["files"], said) == (2, ["built a"])
    await_replacement(space, second)

    space.kubectl("delete", "pod", "writer")  # Its last save must not put the poison back.
    healed, said = space.start("healed", spec)
    assert (said, load_result(healed)["generation"], load_result(healed)["files"]) == (["hit a"], 2, 1)


@pytest.mark.usefixtures("local_only")
def test_a_replica_that_has_served_restarts_warm_after_an_outage(space):
    (folder := space.cluster.volumes / f"{space.name}-dependency").mkdir()
    probe = {"exec": {"command": ["test", "-e", "/dev/shm/serving"]}, "periodSeconds": 1}
    container = {"readinessProbe": probe, "volumeMounts": [{"name": "dependency", "mountPath": "/dependency"}]}
    volume = {"name": "dependency", "hostPath": {"path": str(folder)}}
    spec = space.stand_in(container, {"volumes": [volume]}, OUTAGE="/dependency/away")
    space.with_cache()
    space.await_event("Saved", space.start("writer", spec)[0])
    space.await_event("StartedWarm", space.start("replica", spec)[0])
    # The kubelet restarts it at once, and may report the pod unready only after that. The next attempt then seems to
    # have been Ready, and credit takes a run of twice its length and five seconds more.
    time.sleep(20)

    (folder / "away").touch()
    eventually(lambda: [case["state"] for case in space.status()["healing"]] == ["Excused"])
    (folder / "away").unlink()
    eventually(lambda: {case["state"] for case in space.status()["healing"]} <= {"Recovered"})
    assert (space.serving("replica")[1], space.events("SetAside")) == (["hit a"], [])


def test_a_job_whose_pods_are_replaced_gets_a_cold_attempt(space):
    space.with_cache()
    spec = space.stand_in(ONCE="1", KERNELS="a poison")
    space.await_event("Saved", space.start("writer", spec | {"restartPolicy": "Never"})[0])
    space.apply(manifests.workload("Job", "job", space.stand_in(ONCE="1")))  # Which inherits the poison.
    space.kubectl("wait", "--for=condition=Complete", "job/job", "--timeout=150s")
    assert [load_result(pod)["status"] for pod in space.pods("job")] == ["loaded", "loaded", "miss"]
    assert "the cold attempt worked" in space.await_event("CacheKept", space.pods("job")[-1])["message"]
