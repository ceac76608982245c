"""One pod of a CompileCache lists its store, reports its size and applies retention."""

from collections import Counter

import pytest

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import names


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
