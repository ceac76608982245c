"""On a real mount that refuses rename, link, flock, chmod and overwrite, and that can hang."""

import json
import os
import select
import subprocess

import pytest

from compilecache.protocol.settings import Retention
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import prune
from compilecache.store.upkeep.compaction import MAX_LAYERS
from hack.testbed.mount import can_mount, poor_mount
from tests.helpers import COMMAND, Fleet, cli, kernels, write

pytestmark = pytest.mark.skipif(not can_mount(), reason="mounting takes root and /dev/fuse")


@pytest.fixture
def mount(tmp_path):
    with poor_mount(tmp_path / "backing", tmp_path / "mount") as mounted:
        yield mounted


def test_saves_loads_compaction_and_retention_all_work(tmp_path, mount):
    (mount / "probe").write_text("x")
    for refused in (os.rename, os.link, lambda path, _: os.chmod(path, 0), lambda path, _: path.write_text("y")):
        with pytest.raises(OSError, match="not supported"):
            refused(mount / "probe", mount / "other")

    fleet = Fleet(tmp_path, mount / "store")
    pod = fleet.pod()
    for n in range(MAX_LAYERS + 3):
        assert pod.write(kernels(n)).save().status == "saved"
    assert list(fleet.store.glob("keys/*/*.done"))
    assert 0 < len(pod.cache.key_folder.view().layers) < MAX_LAYERS
    assert fleet.warm_pod().files == pod.files

    prune(pod.cache.backend, Keyring(), Retention(max_size=1))
    assert list((tmp_path / "backing/store/keys").iterdir()) == []


@pytest.mark.parametrize("command", ["load", "save"])
def test_the_deadline_holds_while_the_store_hangs_in_a_system_call(tmp_path, mount, command):
    write(tmp_path / "root", kernels("a"))
    flags = ["--store", mount / "store", "--dir", tmp_path / "root", "--json"]
    assert cli("save", *flags).returncode == 0
    (tmp_path / "backing/hang").touch()
    with subprocess.Popen([*COMMAND, command, *flags, "--timeout=300ms"], stdout=subprocess.PIPE) as process:
        try:
            assert select.select([process.stdout], [], [], 60)[0]
            assert json.loads(process.stdout.readline())["reason"] == "TimedOut"
        finally:
            (tmp_path / "backing/hang").unlink()
    assert process.returncode == 1
