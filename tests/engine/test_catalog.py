"""Retention and misses where a store's keys are known from its catalog, and merged layers stay for a while."""

import os
import time

import pytest

from compilecache.keys.key import Key
from compilecache.store.backends.folder import FolderBackend
from compilecache.store.upkeep import tasks
from compilecache.store.upkeep.compaction import MAX_LAYERS
from compilecache.store.upkeep.retention import Retention
from tests.helpers import Fleet, cli_json, damage, kernels

A, B, C = (Key({"name": name}) for name in "abc")


@pytest.fixture(autouse=True)
def as_on_fuse(monkeypatch):
    monkeypatch.setattr(FolderBackend, "is_fuse_mount", lambda _: True)


def make_older(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def keys(fleet):
    return {layer.parent.name for layer in fleet.layers}


def save(fleet, key, **changes):
    return fleet.pod(kernels(os.urandom(2).hex(), 1, 10_000), key=key, **changes).save()


def test_a_key_that_was_only_loaded_since_is_not_taken_for_the_oldest(fleet):
    for key, age in ((A, 900), (B, 600)):
        save(fleet, key)
        make_older(fleet.store.glob(f"keys/{key.id}/*"), age)
    cli_json("prune", "--store", fleet.store)  # Without a catalog, the next saver lists everything.
    save(fleet, C)
    fleet.warm_pod(key=A)
    save(fleet, C, retention=Retention(max_size=35_000))
    assert keys(fleet) == {A.id, C.id}
    assert tasks.store_figures(fleet.pod().cache.backend).keys == 2


def test_a_key_that_the_first_release_saved_is_found_by_the_next_full_listing(fleet, monkeypatch):
    save(fleet, A)
    with monkeypatch.context() as unaware:
        unaware.setattr(FolderBackend, "is_fuse_mount", lambda _: False)
        save(fleet, B)
    monkeypatch.setattr(tasks, "_LIST_ALL_EVERY", 0)
    save(fleet, C)
    assert tasks.store_figures(fleet.pod().cache.backend).keys == 3


@pytest.mark.parametrize("fault", ["damaged", "out of date"])
def test_a_catalog_that_is_wrong_misleads_no_miss(fleet, fault):
    save(fleet, A)
    save(fleet, B)
    for path in fleet.store.glob("catalog/*") if fault == "damaged" else ():
        path.write_text("rubbish")
    for layer in fleet.store.glob(f"keys/{B.id}/*"):
        layer.unlink()
    assert fleet.pod(key=C).load().inherited_from == A.id


def merged(fleet):
    """Returns the pod, and the layer that holds all others."""
    pod = fleet.pod()
    for n in range(MAX_LAYERS + 1):
        pod.write(kernels(n)).save()
    [merger] = pod.cache.key_folder.view().layers
    assert len(fleet.layers) == MAX_LAYERS + 2
    return pod, fleet.store / merger.name


@pytest.mark.parametrize("fault", [damage, os.unlink, lambda layer: layer.write_text("half")])
def test_merged_layers_stand_in_for_a_merger_that_did_not_last(fleet, fault):
    pod, merger = merged(fleet)
    fault(merger)
    (other := fleet.pod()).load()
    assert other.files == pod.files


def test_they_go_after_a_quarter_of_an_hour_even_if_nothing_more_is_saved(fleet):
    pod, merger = merged(fleet)
    make_older([merger], 800)
    pod.save()
    assert len(fleet.layers) == MAX_LAYERS + 2
    make_older([merger], 1000)
    pod.save()
    assert list(merger.parent.iterdir()) == [merger]


def test_a_move_takes_the_merged_layers_away_too(fleet, tmp_path):
    pod, _ = merged(fleet)
    target = Fleet(tmp_path, tmp_path / "target")
    assert cli_json("sync", fleet.store, target.store, "--move")["status"] == "synced"
    assert (list(fleet.store.glob("keys/*/*")), target.warm_pod().files) == ([], pod.files)


def test_what_killed_writers_of_a_note_and_a_catalog_left_goes_after_an_hour(fleet):
    save(fleet, A)
    old = [fleet.store / f"keys/{A.id}/1-ab.note.part", fleet.store / f"catalog/{'a' * 24}.part"]
    recent = fleet.store / f"catalog/{'b' * 24}.part"
    for path in [*old, recent]:
        path.write_text("half")
    make_older(old, 4000)
    save(fleet, A)
    assert [path.exists() for path in [*old, recent]] == [False, False, True]
