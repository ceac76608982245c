"""Purge, quarantine, retention, compaction, signing and sync cover what the ranks of a job share."""

import shutil
from pathlib import Path

import pytest

from compilecache.agent.healer import Healer
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.reports import Order
from compilecache.protocol.settings import Retention
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import prune
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.engine.ranks.job import (
    FROM_PROCESS_0,
    HOUR,
    KERNELS,
    graphs,
    key,
    run,
    start,
    wait,
    with_graphs,
)
from tests.helpers import Fleet, cli_json, kernels, new_signing_key


def test_purging_one_ranks_key_purges_its_job_and_running_ranks_put_nothing_back(fleet, keys):
    running = run(fleet, keys)
    fleet.pod(kernels("other")).save()
    assert cli_json("purge", "--store", fleet.store, "--key", running[1].loaded.key)["status"] == "purged"
    for pod in running:
        pod.save()
    assert [pod.files for pod in start(fleet, keys)] == [{}] * 3
    assert fleet.warm_pod().files.keys() == kernels("other").keys()


def test_a_quarantine_by_any_number_of_ranks_replaces_what_the_job_shares_once(fleet, keys):
    run(fleet, keys)
    for pod in start(fleet, keys)[1:]:
        healer = Healer(PodConfig(container="model", factors={}), pod.cache)
        assert healer.obey(pod.cache, Order.SET_ASIDE, 1)
        assert healer.obey(pod.cache, Order.QUARANTINE, 1)
        pod.write(kernels("cold")).save()
    pods = start(fleet, keys)
    assert [(pod.loaded.generation, pod.files.keys()) for pod in pods] == [(2, kernels("cold").keys())] * 3


def test_retention_drops_a_key_with_all_its_ranks_once_none_uses_it(fleet, keys):
    backend = run(fleet, keys)[0].cache.backend
    wait(fleet, 48 * HOUR)
    start(fleet, keys[1:2])
    prune(backend, Keyring(), Retention(max_age=24 * HOUR))
    assert with_graphs(start(fleet, keys, read_only=True)) == [True] * 3
    wait(fleet, 48 * HOUR)
    prune(backend, Keyring(), Retention(max_age=24 * HOUR))
    assert list(fleet.store.glob("keys/*/*")) == []


@pytest.mark.parametrize("command", ["prune", "purge"])
def test_the_markers_of_an_earlier_releases_ranks_are_deleted(tmp_path, command):
    store = shutil.copytree(Path(__file__).parents[1] / "stores/1-fleet", tmp_path / "store")
    cli_json(command, "--store", store)
    assert not [path for path in store.glob("keys/*/*") if path.suffix in (".member", ".complete")]


def test_a_ranks_layers_are_compacted_apart_from_the_others(fleet):
    first, _ = run(fleet, [key(0), key(1)])
    for number in range(2 * MAX_LAYERS):
        first.write({f"mine/{number}": "a"} | kernels(number, 1)).save()
    assert len(fleet.layers) <= 2 * MAX_LAYERS + 1
    own, other = start(fleet, [key(0), key(1)])
    assert (own.files, other.files.keys() - first.files.keys()) == (first.files, graphs(1).keys())
    assert not [name for name in other.files if name.startswith("mine/")]


@pytest.mark.parametrize("flags", [(), ("--move",), ("--delete",)])
def test_a_signed_job_is_synced_whole_by_the_key_of_any_rank(fleet, keys, tmp_path, flags):
    private, public = new_signing_key(tmp_path)
    target, trusting = Fleet(tmp_path, tmp_path / "target"), Keyring(trusted=(public,))
    run(fleet, keys, keyring=Keyring(private))
    assert cli_json("sync", fleet.store, target.store, "--key", keys[2].of_rank.id, *flags)["status"] == "synced"
    assert cli_json("verify", "--store", target.store, "--trusted-key", public)["status"] == "verified"
    for number, pod in enumerate(start(target, keys, keyring=trusting, read_only=True)):
        assert pod.files.keys() == (KERNELS | FROM_PROCESS_0 | graphs(number)).keys()


def test_no_rank_takes_an_unsigned_kernel_from_another(fleet, keys, tmp_path):
    run(fleet, keys)
    assert [pod.files for pod in start(fleet, keys, keyring=Keyring(new_signing_key(tmp_path)[0]))] == [{}] * 3


def test_a_layer_that_is_renamed_to_another_rank_is_refused(fleet):
    keys = [key(0), key(1)]
    run(fleet, keys)
    [layer] = fleet.store.glob(f"keys/*/*.rank-{keys[0].of_rank.id}.*.layer")
    layer.rename(str(layer).replace(keys[0].of_rank.id, keys[1].of_rank.id))
    [pod] = start(fleet, keys[1:])
    assert (pod.loaded.reason, graphs(0).keys() & pod.files.keys()) == ("LayerDamaged", set())
