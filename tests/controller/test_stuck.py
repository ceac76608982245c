"""Pods that are stuck on what we gave them pause injection, and one pod at a time shows whether that is over."""

import pytest
from msgspec import structs

from compilecache.api import names
from compilecache.injection.containers import config_of, write_config
from compilecache.support.objects import timestamp

NO_VOLUME = "0/2 nodes are available: 2 node(s) didn't find available persistent volumes to bind."
TAINTED = "1 node(s) had untolerated taint {nvidia.com/gpu: present}, " * 8
ELSEWHERE = f"0/10 nodes are available: {TAINTED}2 node(s) didn't match PersistentVolume's node affinity."
NO_DRIVER = 'MountDevice failed for volume "pv-cache": driver name nfs not found in the list of registered CSI drivers'
NO_MOUNT = 'MountVolume.SetUp failed for volume "pv-cache": mount failed'


def agent(state, name=names.LOADER, **more):
    return {"initContainerStatuses": [{"name": name, "state": state} | more]}


def waits(reason):
    return {"waiting": {"reason": reason}}


def crashed(world, code=1):
    return {"terminated": {"exitCode": code, "reason": "Error", "finishedAt": timestamp(world.clock.now())}}


def unscheduled(message):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}


def waiting(world, status):
    return world.api.put("pods", (world.api.get("pods", "stuck") or world.admit("stuck")) | {"status": status})


def pause_after(world, seconds):
    world.run(seconds)
    return world.status.paused and world.status.paused.reason


@pytest.mark.parametrize(
    ("waits_for", "reason"),
    [
        ("ImagePullBackOff", "AgentImageUnavailable"),
        ("CreateContainerConfigError", "AgentFailing"),
        ("SomethingOfTomorrow", "AgentFailing"),
        ("PodInitializing", None),
    ],
)
@pytest.mark.parametrize("container", [names.LOADER, names.SIDECAR])
def test_any_fault_of_our_containers_pauses_injection_once_it_has_lasted(world, container, waits_for, reason):
    waiting(world, agent(waits(waits_for), container))
    assert (pause_after(world, 40), pause_after(world, 15)) == (None, reason)


def test_a_first_failed_pull_does_not_however_long_the_pod_has_waited_for_its_node(world):
    waiting(world, unscheduled(ELSEWHERE))
    world.run(600)
    waiting(world, agent(waits("ErrImagePull")))
    assert pause_after(world, 30) is None
    waiting(world, agent(waits("PodInitializing")))
    assert pause_after(world, 60) is None


def test_nor_does_it_while_the_second_pull_is_queued(world):
    pod = waiting(world, agent(waits("ImagePullBackOff")))
    failure = {"metadata": {"name": "pull"}, "involvedObject": pod["metadata"], "message": 'Failed to pull image "a"'}
    world.api.put("events", failure | {"count": 1})
    assert pause_after(world, 300) is None
    world.api.put("events", failure | {"count": 2})
    assert pause_after(world, 10) == "AgentImageUnavailable"


def test_a_loader_on_a_node_that_has_died_does_not(world):
    pod = waiting(world, agent({"running": {"startedAt": timestamp(world.clock.now())}}))
    world.api.put("events", {"metadata": {"name": "node"}, "involvedObject": pod["metadata"], "reason": "NodeNotReady"})
    assert pause_after(world, 300) is None


@pytest.mark.parametrize(("restarts", "reason"), [(1, None), (2, "AgentFailing")])
def test_a_loaders_third_crash_does_at_once_and_is_not_counted_as_a_load(world, restarts, reason):
    waiting(world, agent(crashed(world), restartCount=restarts))
    assert (pause_after(world, 5), world.status.pods.load_failed) == (reason, 0)


def test_so_does_its_first_in_a_pod_that_gets_no_second_try(world):
    waiting(world, agent(crashed(world)) | {"phase": "Failed"})
    assert pause_after(world, 5) == "AgentFailing"
    assert "compile-cache-load fails (Error, exit code 1)" in world.condition("Ready").message
    world.run(60)
    assert world.status.paused.next_trial_time  # A failed pod that is kept does not hold the pause for ever.


def test_a_sidecar_that_is_killed_as_its_job_ends_does_not(world):
    waiting(world, agent(crashed(world, 137), names.SIDECAR, restartCount=5) | {"phase": "Succeeded"})
    assert pause_after(world, 60) is None


def test_a_loader_that_outlasts_its_own_timeout_does(world):
    waiting(world, agent({"running": {"startedAt": timestamp(world.clock.now())}}))
    assert (pause_after(world, 170), pause_after(world, 20)) == (None, "AgentFailing")


@pytest.mark.parametrize(
    ("message", "annotations", "age", "reason"),
    [
        (NO_VOLUME, {}, 310, "ClaimUnbound"),
        (NO_VOLUME, {}, 200, None),
        ("", {"volume.kubernetes.io/selected-node": "node1"}, 310, "ClaimUnbound"),
        (NO_VOLUME, {"volume.kubernetes.io/storage-provisioner": "filestore"}, 800, None),
        (NO_VOLUME, {"volume.kubernetes.io/storage-provisioner": "filestore"}, 910, "ClaimUnbound"),
        ("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.", {}, 310, None),
    ],
)
def test_a_pod_that_waits_too_long_for_our_claim_pauses_injection(world, message, annotations, age, reason):
    waiting(world, unscheduled(message))
    claim = {"metadata": {"name": "cache", "annotations": annotations}, "status": {"phase": "Pending"}}
    world.api.put("persistentvolumeclaims", claim)
    assert pause_after(world, age) == reason


@pytest.mark.parametrize(("ours", "reason"), [({"nodeAffinity": {"required": {}}}, "VolumeUnreachable"), ({}, None)])
def test_a_zonal_volume_that_strands_a_pod_does_if_it_is_ours(world, ours, reason):
    world.api.put("persistentvolumes", {"metadata": {"name": "pv-cache"}, "spec": ours}, namespace="")
    waiting(world, unscheduled(ELSEWHERE))
    assert (pause_after(world, 40), pause_after(world, 15)) == (None, reason)


def test_but_not_one_that_strands_only_a_warm_up(world):
    world.api.put(
        "persistentvolumes",
        {"metadata": {"name": "pv-cache"}, "spec": {"nodeAffinity": {"required": {}}}},
        namespace="",
    )
    pod = world.admit("stuck")
    write_config(pod, structs.replace(config_of(pod), is_warm_up=True))
    world.api.put("pods", pod | {"status": unscheduled(ELSEWHERE)})
    assert pause_after(world, 120) is None


@pytest.mark.parametrize(
    ("state", "reason"),
    [({"terminated": {"exitCode": 128, "reason": "StartError"}}, "AgentFailing"), (waits("ImagePullBackOff"), None)],
)
def test_a_models_image_without_a_shell_does_and_one_that_cannot_be_pulled_does_not(world, state, reason):
    waiting(world, agent(state, names.SEEDER, restartCount=3))
    assert pause_after(world, 120) == reason


@pytest.mark.parametrize(
    ("message", "repeated_for", "age", "is_pulling", "reason"),
    [
        (NO_MOUNT, 32, 40, False, "VolumeUnmountable"),
        (NO_MOUNT, 8, 100, False, None),
        (NO_MOUNT, 0, 310, False, "VolumeUnmountable"),
        (NO_MOUNT.replace("pv-cache", "weights"), 32, 310, False, None),
        (NO_DRIVER, 120, 200, False, None),
        (NO_DRIVER, 250, 310, False, "VolumeUnmountable"),
        (NO_DRIVER, 120, 310, True, None),
    ],
)
def test_only_a_lasting_failure_to_mount_our_own_volume_does(world, message, repeated_for, age, is_pulling, reason):
    pod = waiting(world, {"conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]})
    first, last = (timestamp(world.clock.now() + seconds) for seconds in (0, repeated_for))
    about = {"involvedObject": pod["metadata"], "firstTimestamp": first, "lastTimestamp": last}
    world.api.put("events", {"metadata": {"name": "mount"}, "reason": "FailedMount", "message": message} | about)
    if is_pulling:
        world.api.put("events", {"metadata": {"name": "pull"}, "reason": "Pulling"} | about)
    assert pause_after(world, age) == reason


@pytest.mark.parametrize("first_asked", ["leader", "follower"])
def test_one_pod_in_five_minutes_is_injected_whichever_replicas_are_asked(world, first_asked):
    def injected(prefix):
        replicas = [getattr(world, first_asked), *world.operators]
        return [bool(config_of(world.admit(f"{prefix}{n}", by=by))) for n, by in enumerate(replicas)]

    lucky = world.start("lucky")
    waiting(world, agent(waits("ErrImagePull")))
    world.run(60)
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
