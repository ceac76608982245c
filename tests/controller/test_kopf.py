"""kopf's handler tells of the CompileCaches, and kopf writes nothing."""

from unittest import mock

from compilecache.protocol.outcomes import Result
from compilecache.protocol.reports import Report, Save
from hack.testbed import manifests
from tests.simulation.api_server import DISCOVERY


def known(operator):
    return [cache.metadata.name for cache in operator.replica.cluster.caches.everything()]


def listings(world):
    return [r for r in world.api.requests if (r.method, r.plural, r.name) == ("GET", "compilecaches", "")]


def test_a_change_is_reconciled_at_once_and_without_a_listing(world):
    before = listings(world)
    world.apply_cache(mode="ReadOnly")
    assert world.until(lambda: world.condition("Ready").reason == "ReadOnly") <= 2
    assert listings(world) == before


def test_a_cache_gets_no_finalizer_or_annotation_and_goes_at_once(world):
    world.start("model")
    world.run(120)
    metadata = world.api.get("compilecaches", manifests.NAME)["metadata"]
    assert metadata.keys().isdisjoint({"finalizers", "annotations"})
    world.api.delete("compilecaches", manifests.NAME)
    world.run(1)
    assert list(map(known, world.operators)) == [[], []]


def test_what_changed_while_kopfs_watch_was_down_is_noticed(world):
    (follower := world.follower).connection.is_cut = True
    world.api.delete("compilecaches", manifests.NAME)
    world.api.put("compilecaches", manifests.compile_cache("new"))
    world.run(3)
    world.api.compact()
    follower.connection.is_cut = False
    assert world.until(lambda: known(follower) == ["new"]) <= 60


def test_a_leader_that_is_stopped_first_writes_what_it_was_told(world):
    pod = world.start("model")
    world.run(1)
    pod.sidecar = None
    assert world.post(pod, Report([Save("1", 0, Result("saved"))]), world.leader).recorded
    assert not world.events("Saved")
    world.stop(world.leader)
    assert (len(world.events("Saved")), world.status.last_save.pod) == (1, "model")


def test_a_crd_that_is_served_late_is_still_watched(bare_world):
    with mock.patch.dict(DISCOVERY, {"/apis": {"groups": []}}):
        bare_world.start_operator()
        bare_world.run(3)
    bare_world.run(30)
    bare_world.apply_cache(mode="ReadOnly")
    assert bare_world.until(lambda: bare_world.condition("Ready").reason == "ReadOnly") <= 2
