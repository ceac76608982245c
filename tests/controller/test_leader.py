"""One replica writes, the other takes over, and what sidecars report arrives once and in order."""

from collections import Counter

import pytest
from prometheus_client import REGISTRY

from compilecache.agent.connection import BusyError, UnreachableError
from compilecache.api import names
from compilecache.api.status import Startup
from compilecache.protocol.outcomes import Result, StoreFigures
from compilecache.protocol.reports import HealingProgress, PickUp, Report, Save
from compilecache.support.objects import cloned, timestamp
from hack.testbed import manifests
from tests.simulation.api_server import pod_token


def writers(world, since=0):
    return {
        r.client
        for r in world.api.requests
        if r.at >= since and r.method != "GET" and r.plural in ("compilecaches", "events") and r.method != "WATCH"
    }


def loads(result):
    labels = {"namespace": "ns", "cache": "cache", "result": result, "reason": ""}
    return REGISTRY.get_sample_value("compilecache_loads_total", labels)


def silent_pod(world, name="model"):
    """One whose reports are the test's."""
    pod = world.start(name)
    world.run(1)
    pod.sidecar = None
    return pod


def test_only_the_leader_writes_whichever_replica_is_told(world):
    pod = silent_pod(world)
    for number, operator in enumerate(world.operators * 2):
        assert world.post(pod, Report([Save(str(number % 3), 0, Result("saved"))]), operator).recorded
    world.run(3)
    assert (len(world.events("Saved")), writers(world)) == (3, {world.leader.name})


@pytest.mark.parametrize(("end", "within"), [("crash", 20), ("stop", 5)])
def test_status_moves_again_soon_after_the_leader_has_gone_and_nothing_is_told_twice(world, end, within):
    before = loads("miss"), loads("loaded")
    world.start("cold", probe=True)
    world.run(20)
    getattr(world, end)(world.leader)
    warm = world.start("warm", probe=True)
    assert world.until(lambda: world.status.pods.warm == 1) < within
    world.run(30)
    assert (loads("miss"), loads("loaded")) == (before[0] + 1, before[1] + 1)
    assert Counter(event["reason"] for event in world.events()) == Counter(
        ["Miss", "StartedCold", "Saved", "Restored", "StartedWarm"]
    )
    assert warm.attempts == [[]]


def test_a_leader_that_is_cut_off_stops_before_the_other_starts(world):
    old = world.leader
    old.connection.is_cut = True
    stopped = world.until(lambda: not old.replica.leads)
    assert (world.leader, stopped < 10) == (None, True)
    world.until(lambda: world.leader)
    old.connection.is_cut, since = False, world.clock.monotonic()
    world.start("model")
    world.run(30)
    assert writers(world, since) == {world.leader.name} != {old.name}


def test_a_leader_whose_renewal_went_unanswered_stays_the_leader(world, caplog):
    leader = world.leader
    leader.connection.unanswered.add("leases")
    world.run(30)
    assert (world.leader, leader.connection.unanswered) == (leader, set())
    assert "no longer leads" not in caplog.text


def test_a_node_that_is_briefly_out_of_touch_adds_no_start(world):
    pod = world.start("model", probe=True)
    world.run(600)
    startup = world.status.startup
    for is_ready in (False, True):
        body = cloned(world.api.get("pods", pod.name))
        body["status"]["conditions"][0] |= {"status": str(is_ready), "lastTransitionTime": timestamp(world.clock.now())}
        world.api.put("pods", body)
        world.run(5)
    assert world.status.startup == startup != Startup()


def test_saves_are_kept_until_a_leader_has_them(world):
    world.replicas_are_apart = True
    pod = silent_pod(world)
    saves = [Save("1", 0, Result("saved"))]
    assert not world.post(pod, Report(saves, healing=HealingProgress()), world.follower).recorded
    assert world.post(pod, Report(), world.follower).is_sidecar

    real = world.start("real")
    world.until(lambda: world.events("Saved", real))


def test_figures_from_an_earlier_listing_never_replace_those_of_a_later_one(world):
    pod = silent_pod(world)
    world.run(20)
    world.post(pod, Report(store=StoreFigures(keys=2)))
    world.post(pod, Report(store=StoreFigures(keys=1), store_age=10))
    world.run(3)
    assert world.status.store.keys == 2


def test_a_job_whose_last_report_is_lost_still_populates_the_cache(world):
    job = world.start("job", ends_after=8)
    world.until(lambda: world.status.store)
    assert (world.status.store.keys, world.condition("Populated").status) == (0, "False")
    world.sidecars_are_blocked = True
    world.until(lambda: world.events("Saved", job))
    world.run(2)
    assert world.condition("Populated").status == "True"


def test_a_move_to_another_claim_leaves_the_old_stores_figures_and_trouble_behind(world):
    pod = silent_pod(world)
    full = Report([Save("1", 0, Result("error", reason="StoreFull"))], store=StoreFigures(3, 1 << 30))
    world.post(pod, full)
    world.until(lambda: world.condition("Ready").reason == "StoreFull")
    world.apply_cache(liveSharing=True)
    world.run(3)
    assert (world.condition("Ready").reason, world.status.store.size) == ("StoreFull", "1Gi")

    world.apply_cache(claim="larger")
    world.run(3)
    world.post(pod, Report([Save("2", 0, full.saves[0].result)], store=full.store))  # It still uses the old one.
    world.run(3)
    assert (world.status.store, world.status.last_save) == (None, None)
    assert [condition.reason for condition in world.status.conditions] == ["ReadWrite", "ClaimBound", "Empty", "None"]


def test_a_pod_reports_only_with_its_own_token_and_within_bounds(world):
    pod = silent_pod(world)
    with pytest.raises(UnreachableError, match="400"):
        world.post(pod, Report(picked_up=PickUp(0, generation=1 << 63)))
    with pytest.raises(BusyError):
        [world.post(pod, Report(), world.leader) for _ in range(40)]
    for pod.token, code in (("rubbish", "401"), (pod_token("ns", "model", "another-uid"), "401")):
        with pytest.raises(UnreachableError, match=code):
            world.post(pod, Report())
    world.api.put("pods", manifests.pod("plain", {"containers": []}, cache=None))
    pod.token = pod_token("ns", "plain", world.api.get("pods", "plain")["metadata"]["uid"])
    with pytest.raises(UnreachableError, match="403"):
        world.post(pod, Report())


def test_running_pods_cost_the_api_server_nothing(world):
    for number in range(3):
        world.start(f"model{number}")
    world.run(400)
    since = world.clock.monotonic()
    world.run(600)
    asked = Counter(r.plural for r in world.api.requests if r.at > since and r.method != "WATCH")
    assert asked.pop("compilecaches") <= 2 * 10  # Each replica lists them once a minute.
    assert asked.keys() == {"leases", "pods", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs"}
    assert asked.total() - asked["leases"] <= 3 * 6


def test_a_watch_that_has_lost_its_place_lists_again_and_drops_what_was_deleted(world):
    gone, follower = world.start("gone"), world.follower
    world.run(3)
    follower.connection.is_cut = True
    gone.delete()
    world.start("new")
    world.run(3)
    world.api.compact()
    follower.connection.is_cut = False
    world.run(15)
    assert [pod.name for pod in follower.replica.cluster.pods.everything()] == ["new"]


def test_an_object_that_cannot_be_read_stops_nothing(world, caplog):
    world.api.put("compilecaches", manifests.compile_cache("odd", mode=7))
    world.start("model")
    world.until(lambda: world.status.pods.cold == 1)
    assert "cannot read" in caplog.text
    caplog.records.clear()


def test_a_named_namespace_that_has_gone_does_not_keep_the_others_waiting(bare_world):
    bare_world.start_operator(namespaces=("gone", "ns")).connection.forbidden = {"gone"}
    assert bare_world.until(lambda: bare_world.condition("Ready")) < 5


@pytest.mark.parametrize(("is_deleted", "reasons"), [(True, []), (False, ["InternalError"])])
def test_a_loader_without_a_result_is_our_fault_unless_its_pod_was_deleted_meanwhile(world, is_deleted, reasons):
    pod, now = world.admit("model"), timestamp(world.clock.now())
    pod["metadata"] |= {"deletionTimestamp": now} if is_deleted else {}
    loader = {"name": names.LOADER, "state": {"terminated": {"exitCode": 0, "finishedAt": now}}}
    world.api.put("pods", pod | {"status": {"initContainerStatuses": [loader]}})
    world.run(5)
    assert ([event["reason"] for event in world.events()], world.status.pods.load_failed) == (reasons, len(reasons))
