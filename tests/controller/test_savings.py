"""Each key keeps its cold time, and the status adds up what warm pods have saved."""

import os

import pytest

from compilecache.api import names
from compilecache.controller import metrics
from compilecache.controller.replica import PassedOnReport
from compilecache.injection.workloads import workload_of
from compilecache.protocol.reports import Report
from tests.simulation.world import IMAGE, PROBE

GPUS = [PROBE | {"resources": {"limits": {"nvidia.com/gpu": 4, "nvidia.com/gpumem": 3000}}}]


def started(world, name, ready_after, containers=GPUS, **more):
    pod = world.start(name, containers=containers, ready_after=ready_after, **more)
    world.run(ready_after + 45)
    return pod


def saved(world):
    return world.status.startup.seconds_saved, world.status.startup.accelerator_seconds_saved


def test_warm_pods_save_the_difference_to_their_own_keys_cold_time_each_once(world):
    counted = metrics.ACCELERATOR_SECONDS_SAVED.labels("ns", "cache")._value
    before = counted.get()
    started(world, "cold", 100).delete()
    started(world, "other", 30, [PROBE | {"image": "other:1"}], kernels=("b",)).delete()
    assert saved(world) == (0, 0)

    started(world, "first", 20)
    second = started(world, "second", 40)
    second.restart_sidecar()
    world.crash(world.leader)
    world.run(120)
    assert (saved(world), counted.get() - before) == ((140, 560), pytest.approx(560, abs=2))
    described = {key.image: (key.workloads, key.cold_seconds, key.warm_seconds) for key in world.status.keys}
    assert described == {IMAGE: (("second", "first", "cold"), 100, 40), "other:1": (("other",), 30, None)}


def test_a_key_keeps_its_first_cold_time(world):
    for name, ready_after in (("first", 100), ("second", 130)):
        world.start(name, containers=GPUS, ready_after=ready_after)
    world.run(180)
    assert world.status.keys[0].cold_seconds == 100


def test_without_a_probe_or_with_a_slower_start_nothing_is_saved(world):
    for name, ready_after, containers in (("a", 30, GPUS), ("b", 60, GPUS), ("c", 30, [{}]), ("d", 1, [{}])):
        started(world, name, ready_after, containers)
    assert (saved(world), world.status.pods.warm >= 2) == ((0, 0), True)


def test_a_pod_that_compiles_again_saves_nothing(world, monkeypatch):
    started(world, "cold", 100).delete()
    monkeypatch.setattr("compilecache.agent.sidecar.recompiles.recompiled", lambda *_: "inductor built it all anew")
    started(world, "again", 20)
    assert (saved(world), world.status.pods.recompiled, world.status.keys[0].warm_seconds) == ((0, 0), 1, None)


@pytest.mark.parametrize("seed", range(4))
def test_lost_messages_neither_lose_a_saving_nor_double_it(world, seed):
    started(world, "cold", 100).delete()
    pods = [world.start(f"warm-{number}", containers=GPUS, ready_after=20) for number in range(5)]
    world.run(10)
    world.loss = 0.2
    world.run(90)
    world.loss = 0
    world.run(150)
    assert saved(world)[0] == 80 * len(pods)


def test_a_saving_that_a_new_leader_is_told_again_does_not_hide_a_new_one(world):
    started(world, "cold", 100).delete()
    pods = [world.start(name, containers=GPUS, ready_after=20) for name in ("counted", "new")]
    world.run(1)
    for pod in pods:
        pod.sidecar = None
    world.run(30)
    world.post(pods[0], Report(cold_seconds=100))
    world.run(3)
    world.crash(world.leader)
    world.until(lambda: world.leader)
    for pod in reversed(pods):
        replica = world.leader.replica
        report = PassedOnReport(replica.cluster.pods.get("ns", pod.name), Report(cold_seconds=100))
        world.clock.run(replica.answer(report))
    world.run(3)
    assert saved(world)[0] == 160


def test_the_status_keeps_the_ten_latest_keys(world):
    for number in range(12):
        started(world, f"model-{number}", 1, [PROBE | {"image": f"model:{number}"}], kernels=(f"k{number}",)).delete()
    assert (len(world.status.keys), world.status.store.keys) == (10, 12)
    assert all(key.workloads for key in world.status.keys)


@pytest.mark.parametrize(
    ("metadata", "name"),
    [
        ({"labels": {"pod-template-hash": "5d9c"}, "owner": ("ReplicaSet", "llama-5d9c")}, "llama"),
        ({"owner": ("Job", "nightly-29876543")}, "nightly"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/name": "big"}, "owner": ("StatefulSet", "big-0")}, "big"),
        ({"annotations": {names.WARMS: "llama"}, "owner": ("Job", "llama-warm-x7k2p")}, "llama"),
        ({"owner": ("Job", "finetune-20260301")}, "finetune-20260301"),
        ({"generateName": "bare-"}, "bare"),
    ],
)
def test_a_workload_has_the_name_that_its_user_gave_it(metadata, name):
    owners = [{"kind": kind, "name": own, "controller": True} for kind, own in filter(None, [metadata.get("owner")])]
    assert workload_of({"metadata": metadata | {"ownerReferences": owners}}, 29876543 * 60) == name


def trained(world, name, pauses):
    """Runs a Job that has no probe, and meets a new kernel after each pause."""
    pod = world.start(name, containers=[{"resources": GPUS[0]["resources"]}], ends_after=400)
    world.run(2)
    for number, pause in enumerate(pauses):
        world.run(pause)
        pod.compile(f"kernel-{number}.main.so")
    return pod


def reads_its_kernels(world, pod):
    for path in pod.root.glob("inductor/ab/*"):
        os.utime(path, ns=(int(world.clock.now() * 1e9), path.stat().st_mtime_ns))


@pytest.mark.parametrize("gets_to_work", [True, False])
def test_a_pod_without_a_probe_saves_an_estimate_of_its_keys_compile_time(world, gets_to_work):
    trained(world, "cold", [0, 20, 30, 200, 10])  # The long pause is training.
    world.run(200)
    warm = trained(world, "warm", [])
    if gets_to_work:
        reads_its_kernels(world, warm)
    world.run(420)

    startup = world.status.startup
    assert (startup.estimated_seconds, startup.cold_seconds, startup.warm_seconds) == (
        startup.seconds_saved,
        None,
        None,
    )
    assert saved(world) == (pytest.approx((60, 240), abs=8) if gets_to_work else (0, 0))
    assert ["an estimate" in event["message"] for event in world.events("TimeSaved")] == [True] * gets_to_work
    assert not [event for event in world.events() if "Ready after" in event["message"]]


def test_a_pod_that_only_inherited_is_not_called_warm(world):
    started(world, "first", 30).delete()
    same, edited = started(world, "same", 10), started(world, "edited", 10, [GPUS[0] | {"args": ["--new"]}])
    assert [event["related"]["uid"] for event in world.events("StartedWarm")] == [same.uid]
    assert [event["related"]["uid"] for event in world.events("StartedPartlyWarm")] == [edited.uid]
