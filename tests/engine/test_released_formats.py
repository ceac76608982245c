"""What a release stored opens, whole, in every later one. The stores beside this file are never written again.

Version 1's is signed, and has a stale generation, a unit in two revisions, and a layer from a mount with no rename.
"""

import json
import shutil
from pathlib import Path

import pytest

from compilecache.cache.units import digest
from compilecache.store import marker, upkeep
from compilecache.store.layer import format
from compilecache.store.layer.signing import Keyring
from compilecache.store.retention import Retention
from tests.helpers import Fleet, kernels, snapshot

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
    assert marker.read(pod.cache.backend) == (expected["marker"],)

    writer = fleet.warm_pod()
    assert (writer.save().files, writer.write(kernels("new")).save().files) == (0, 3)
    upkeep.prune(pod.cache.backend, Keyring(), Retention())
    assert fleet.warm_pod().files == pod.files | kernels("new")
