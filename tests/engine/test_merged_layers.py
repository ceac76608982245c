"""On FUSE, layers that have been merged stay for a while."""

import os

import pytest

from compilecache.store.backends.folder import FolderBackend
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.helpers import Fleet, cli_json, damage, kernels, make_older


@pytest.fixture(autouse=True)
def as_on_fuse(monkeypatch):
    monkeypatch.setattr(FolderBackend, "is_fuse_mount", lambda _: True)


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
