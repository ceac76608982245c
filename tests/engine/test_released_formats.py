"""What a release stored opens, whole, in every later one. The stores beside this file are never written again.

Version 1's is signed, and has a stale generation, a unit in two revisions, and a layer from a mount with no rename.
`1-units` is from the same release, and holds apart what are now the parts of one unit.
"""

import json
import shutil
from pathlib import Path

import pytest

from compilecache.frameworks.units import digest
from compilecache.keys.key import Key
from compilecache.store import identity, upkeep
from compilecache.store.layer import format
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep.retention import Retention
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
