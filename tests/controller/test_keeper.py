"""One pod of a CompileCache lists its store, reports its size and applies retention."""

from collections import Counter

import pytest

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import catalog, names


@pytest.fixture
def listings(world, monkeypatch):
    """Counts how often all keys are listed."""

    def blobs(folder):
        counts[folder] += 1
        return real(folder)

    counts, real = Counter(), world.store().blobs
    monkeypatch.setattr(world.store(), "blobs", blobs)
    return lambda: counts[names.KEYS]


def start(world, name, image="a"):
    return world.start(name, containers=[{"image": f"model@sha256:{image}"}])


@pytest.mark.parametrize("pods", [1, 8])
def test_the_store_is_listed_every_five_minutes_however_many_pods_run(world, listings, pods):
    for number in range(pods):
        start(world, f"model{number}")
    world.run(120)
    before = listings()
    world.run(900)
    assert 2 <= listings() - before <= 3


def test_the_status_soon_shows_what_another_pod_has_saved(world):
    start(world, "first")
    world.run(200)
    other = start(world, "other", image="b")
    other.model.kernels = ("b",)
    world.until(lambda: world.events("Saved", other))
    assert world.until(lambda: world.status.store.keys == 2) <= 15
    assert world.status.keeper.pod == "first"


def test_another_pod_takes_over_and_a_new_leader_changes_nothing(world):
    first, _ = start(world, "first"), start(world, "second")
    world.run(60)
    world.crash(world.leader)
    world.run(120)
    assert world.status.keeper.pod == "first"
    first.delete()
    assert world.until(lambda: world.status.keeper.pod == "second") <= 5


def test_a_keeper_that_cannot_list_the_store_gives_way(world):
    def refuse():
        raise CacheError(ErrorReason.STORE_UNAVAILABLE, "its node has lost the mount")

    first, _ = start(world, "first"), start(world, "second")
    world.run(60)
    first.sidecar._store._figures = refuse
    assert world.until(lambda: world.status.keeper.pod == "second") <= 330


def test_retention_needs_no_save(world):
    world.apply_cache(retention={"maxAge": "10m"})
    world.run(2)
    old = start(world, "old", image="b")
    world.run(30)
    old.delete()
    start(world, "new")
    world.until(lambda: world.status.store.keys == 2)
    assert world.until(lambda: world.status.store.keys == 1, within=1000) > 500


def come_and_go(world, *names):
    for name in names:
        pod = start(world, name, image=name)
        pod.model.kernels = (name,)
        world.run(60)
        pod.delete()


@pytest.mark.parametrize("change", [{}, {"mode": "ReadOnly", "retention": {"maxAge": "10m"}}], ids=["off", "read-only"])
def test_a_keeper_does_not_delete_by_the_spec_that_it_was_admitted_under(world, change):
    world.apply_cache(retention={"maxAge": "10m"})
    world.run(2)
    start(world, "keeper")
    come_and_go(world, "b", "c")
    world.apply_cache(**change)
    world.run(1200)
    assert (len(world.stored()), world.status.keeper.pod) == (3, "keeper")


def test_nor_once_it_has_lost_the_operator(world):
    world.apply_cache(retention={"maxAge": "10m"})
    world.run(2)
    start(world, "keeper")
    come_and_go(world, "b", "c")
    world.sidecars_are_blocked = True
    world.run(1200)
    assert len(world.stored()) == 3


def test_a_lower_limit_applies_at_once(world):
    start(world, "keeper")
    come_and_go(world, "b", "c")
    world.apply_cache(retention={"maxSize": "1"})
    assert world.until(lambda: world.status.store.keys == 1) <= 15


def test_a_key_that_is_saved_only_as_its_pod_ends_enters_the_catalog(world):
    come_and_go(world, "a")
    world.sidecars_are_blocked = True
    late = start(world, "late", image="b")
    late.model.kernels = ()
    world.run(3)
    late.compile("b")
    world.clock.sleep(4)
    late.delete()
    assert len(catalog.recent_keys(world.store())) == len(world.stored()) == 2
