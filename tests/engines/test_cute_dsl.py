"""quack and FlashAttention 4 compile real kernels for a named GPU. None is launched."""

import json
import shutil

import pytest

from hack import engines
from hack.testbed.space import PROGRAMS
from tests.helpers import cli


@pytest.mark.parametrize("library", ["quack", "flashattention"])
def test_what_pods_build_adds_up(tmp_path, library):
    def pod(*sizes):
        shutil.rmtree(tmp_path / "root", ignore_errors=True)
        command = engines.FOLDER / "newest-torch/bin/python", PROGRAMS / "cute_kernels.py", library, *sizes
        done = cli("run", "--store", tmp_path / "store", "--dir", tmp_path / "root", "--ignore=command", "--", *command)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    assert pod(64) == {"hits": 0, "builds": 1}
    assert pod(64, 128) == {"hits": 1, "builds": 1}
    assert pod(64, 128) == {"hits": 2, "builds": 0}
