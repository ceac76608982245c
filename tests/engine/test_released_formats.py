"""What a release stored opens, whole, in every later one. The stores beside this file are never written again.

Version 1's is signed, and has a stale generation, a unit in two revisions, and a layer from a mount with no rename.
`1-units` is from the same release, and holds apart what are now the parts of one unit.
`1-fleet` is the last release's, with two ranks, a note, and a key whose layers hold votes.
"""

import json
import shutil
from pathlib import Path

import pytest

from compilecache.frameworks.units import digest
from compilecache.keys.key import Key
from compilecache.protocol.settings import Retention
from compilecache.store import identity, upkeep
from compilecache.store.layer import format
from compilecache.store.layer.signing import Keyring
from tests.engine.ranks import job
from tests.helpers import KEY, Fleet, cli_json, kernels, snapshot
from tests.layouts import FLASH, flashinfer_module

STORES = Path(__file__).parent / "stores"


def described(root):
    found = snapshot(root).items()
    return {
        name: [mode, time, digest(data).hex() if isinstance(data, bytes) else data]
        for name, (mode, time, data) in found
    }


@pytest.mark.parametrize("version", range(1, format.VERSION + 1))
def test_it_loads_as_it_was_saved_and_can_be_added_to(tmp_path, version):
    expected = json.loads((STORES / f"{version}.json").read_text())
    fleet = Fleet(tmp_path, shutil.copytree(STORES / str(version), tmp_path / "store"))
    pod = fleet.warm_pod(keyring=Keyring(trusted=(expected["signer"],)), read_only=True)
    assert described(pod.root) == expected["files"]
    assert identity.read(pod.cache.backend) == (expected["marker"],)

    writer = fleet.warm_pod()
    assert (writer.save().files, writer.write(kernels("new")).save().files) == (0, 3)
    upkeep.prune(pod.cache.backend, Keyring(), Retention())
    assert fleet.warm_pod().files == pod.files | kernels("new")


@pytest.mark.parametrize("step", [None, "prune", "sync"])
def test_ranks_notes_and_layers_with_votes_open_whole(tmp_path, step):
    def digests(pod):
        return {name: digest(content).hex() for name, content in pod.files.items()}

    expected = json.loads((STORES / "1-fleet.json").read_text())
    fleet = Fleet(tmp_path, shutil.copytree(STORES / "1-fleet", tmp_path / "store"))
    if step == "prune":
        assert cli_json("prune", "--store", fleet.store)["status"] == "pruned"
    elif step == "sync":
        assert cli_json("sync", fleet.store, tmp_path / "copy")["status"] == "synced"
        fleet = Fleet(tmp_path, tmp_path / "copy")
    job.wait(fleet, 1)
    assert digests(fleet.warm_pod()) == expected["voted"]
    assert list(map(digests, job.start(fleet, [job.key(0), job.key(1)]))) == expected["ranks"]
    [noted] = [row for row in cli_json("ls", "--store", fleet.store)["keys"] if row["key"] == KEY.id]
    assert (noted["workloads"], noted["cold_seconds"], noted["warm_seconds"]) == (["Deployment/llama"], 90, 30)


NEW_KEY = Key({"name": "without the port"})


@pytest.fixture
def released(tmp_path):
    return Fleet(tmp_path, shutil.copytree(STORES / "1", tmp_path / "store"))


def purge(fleet, key=None):
    assert cli_json("purge", "--store", fleet.store, *(["--key", key.id] if key else []))["status"] == "purged"


def test_a_pod_finds_what_was_stored_under_its_former_key_and_carries_it_over(released):
    expected, pod = released.warm_pod().files, released.pod(key=NEW_KEY, former_key=KEY)
    result = pod.load()
    assert (result.status, result.key, result.inherited_from, result.generation) == ("loaded", NEW_KEY.id, "", 1)
    assert pod.files == expected
    pod.save()
    purge(released, KEY)
    assert released.warm_pod(key=NEW_KEY).files == expected


def test_not_once_the_former_key_was_purged(released):
    purge(released, KEY)
    assert released.pod(key=NEW_KEY, former_key=KEY).load().status == "miss"


def test_not_once_a_pod_has_quarantined_what_it_found_there(released):
    pod = released.pod(key=NEW_KEY, former_key=KEY)
    pod.cache.key_folder.start_generation(pod.load().generation + 1)
    assert released.pod(key=NEW_KEY, former_key=KEY).load().status == "miss"


def test_a_purge_of_everything_before_the_first_save_is_not_undone(released):
    pod = released.warm_pod(key=NEW_KEY, former_key=KEY)
    purge(released)
    assert pod.save().status == "skipped"


def test_units_that_the_first_release_held_apart_load_beside_their_successors(tmp_path):
    fleet = Fleet(tmp_path, shutil.copytree(STORES / "1-units", tmp_path / "store"))
    pod = fleet.warm_pod()
    tuned = "vllm/flashinfer_autotune_cache/0.7.8/90a/f3"
    assert pod.files.keys() == {
        *flashinfer_module("gemm_sm90", "gen_gemm_sm90"),
        *("jax/f-cache", "jax/f-atime", f"{tuned}/rank0.json", f"{tuned}/rank1.json"),
        "mine/k.db",  # Without its stale journal.
    }
    pod.write({f"{FLASH}/generated/gen_gemm_sm90/kernel.cu": "2", f"{tuned}/rank1.json": "2"}).save()
    assert fleet.warm_pod().files == pod.files
