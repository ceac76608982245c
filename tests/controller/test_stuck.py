"""Pods that are stuck on what we gave them pause injection, and one pod at a time shows whether that is over."""

import pytest

from compilecache.api import names
from compilecache.injection.containers import config_of

NO_VOLUME = "0/2 nodes are available: 2 node(s) didn't find available persistent volumes to bind."
NO_IMAGE = {"initContainerStatuses": [{"name": names.LOADER, "state": {"waiting": {"reason": "ErrImagePull"}}}]}


def waiting(world, status):
    return world.api.put("pods", world.admit("stuck") | {"status": status})


@pytest.mark.parametrize(
    ("unscheduled", "annotations", "age", "reason"),
    [
        (NO_VOLUME, {}, 130, "ClaimUnbound"),
        (NO_VOLUME, {}, 20, None),
        ("", {"volume.kubernetes.io/selected-node": "node1"}, 130, "ClaimUnbound"),
        ("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.", {}, 130, None),
    ],
)
def test_a_pod_that_waits_for_our_claim_pauses_injection(world, unscheduled, annotations, age, reason):
    waiting(world, {"conditions": [{"type": "PodScheduled", "status": "False", "message": unscheduled}]})
    claim = {"metadata": {"name": "cache", "annotations": annotations}, "status": {"phase": "Pending"}}
    world.api.put("persistentvolumeclaims", claim)
    world.run(age)
    assert (world.status.paused and world.status.paused.reason) == reason


@pytest.mark.parametrize(("volume", "reason"), [("pv-cache", "VolumeUnmountable"), ("weights", None)])
def test_only_a_failed_mount_of_our_own_volume_does(world, volume, reason):
    pod = waiting(world, {"conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]})
    about = {"involvedObject": pod["metadata"], "reason": "FailedMount", "message": f'SetUp failed for "{volume}"'}
    world.api.put("events", {"metadata": {"name": "mount"}} | about)
    world.run(25)
    assert (world.status.paused and world.status.paused.reason) == reason


@pytest.mark.parametrize("first_asked", ["leader", "follower"])
def test_one_pod_in_five_minutes_is_injected_whichever_replicas_are_asked(world, first_asked):
    def injected(prefix):
        replicas = [getattr(world, first_asked), *world.operators]
        return [bool(config_of(world.admit(f"{prefix}{n}", by=by))) for n, by in enumerate(replicas)]

    lucky = world.start("lucky")
    waiting(world, NO_IMAGE)
    world.run(30)
    assert "start uncached: stuck." in world.condition("Ready").message
    world.api.delete("pods", "stuck")
    world.run(290)
    assert (lucky.loaded.status, injected("early")) == ("miss", [False, False, False])
    assert world.api.get("pods", "early0")["metadata"]["annotations"][names.NOT_INJECTED].endswith("cannot be pulled")
    world.run(15)
    assert injected("due") == [True, False, False]
    world.run(2)
    world.crash(world.leader)
    world.start_operator()
    world.run(60)
    assert injected("after") == [False, False, False]

    world.run(245)
    world.start("trial")
    assert world.until(lambda: world.condition("Ready").status == "True") < 5
