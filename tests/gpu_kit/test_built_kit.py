"""The kit as it is built, with no network, in a Python that has torch and none of our dependencies."""

import json
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from hack.testbed.cluster import REPOSITORY

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it is for x86-64")

# transformers too, which would double the time.
LEFT_OUT = ("blake3", "cryptography", "msgspec", "obstore", "xxhash", "zstandard", "transformers")
OFFLINE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user"])]


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("kit"), "{}.{}".format(*sys.version_info)
    subprocess.run([sys.executable, "-m", "gpu_kit.build", version, folder / "kit"], cwd=REPOSITORY, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "python"], check=True)
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not (path.name.startswith(LEFT_OUT) or "compilecache" in path.name):
            (folder / f"python/lib/python{version}/site-packages" / path.name).symlink_to(path)
    (folder / "python/bin/ninja").symlink_to(Path(sys.executable).with_name("ninja"))
    return folder


@pytest.fixture
def run(kit, tmp_path):
    def run(*arguments, minutes=60):
        # Inductor's probes for vector instructions would take most of the time.
        env = {"PATH": f"{kit}/python/bin:/usr/bin:/bin", "HOME": str(tmp_path), "TORCHINDUCTOR_VEC_ISA_OK": "0"}
        command = [*OFFLINE, kit / "kit/run", "--device=cpu", f"--minutes={minutes}", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        written = (tmp_path / "gpu-kit.json").read_text() if (tmp_path / "gpu-kit.json").exists() else ""
        return done, {trial["name"]: trial for trial in json.loads(written)["trials"]} if written else {}

    return run


def test_the_python_lacks_what_the_kit_brings(kit, tmp_path):
    for module in ("compilecache", "msgspec"):
        done = subprocess.run([kit / "python/bin/python", "-I", "-c", f"import {module}"], capture_output=True)
        assert b"ModuleNotFoundError" in done.stderr


@pytest.mark.parametrize(
    "names",
    [("ptx", "cupy", "jax", "extension", "triton", "inference"), ("training", "autotune"), ("flag", "operator")],
)
def test_all_that_can_run_without_a_gpu_is_restored(run, tmp_path, names):
    done, trials = run(*names)
    assert (done.returncode, trials.keys()) == (0, set(names)), done.stdout
    for name, trial in trials.items():
        assert trial["verdict"] == ("skipped" if name in ("ptx", "cupy") else "ok")
        assert f"| {trial['title']}" in (tmp_path / "gpu-kit.md").read_text()
        assert all(path.endswith((".lock", "/lock")) for path in trial["unsaved"])
        if restored := trial["starts"].get("restored"):
            assert bool(restored["answer"]["builds"]) == (name in ("flag", "operator"))


def test_a_stale_graph_is_a_wrong_result(run):
    done, trials = run("operator", "--spec", '{"key": {"ignore": ["code:*"]}}')
    assert (done.returncode, trials["operator"]["verdict"]) == (1, "WRONG RESULT"), done.stdout


def test_what_is_not_saved_is_named_and_is_a_needless_build(run):
    done, trials = run("jax", "--spec", '{"exclude": ["*-cache"]}')
    assert (done.returncode, trials["jax"]["verdict"]) == (1, "NEEDLESS BUILD"), done.stdout
    assert "jax/jit_loss-*-cache" in done.stdout


def test_so_is_what_is_written_outside_the_root(run):
    done, trials = run("triton", "--spec", '{"frameworks": ["jax"]}')
    assert (done.returncode, trials["triton"]["verdict"]) == (1, "NEEDLESS BUILD"), done.stdout
    assert "$HOME/.triton/cache/*/softmax.cubin  (4 files)" in done.stdout


def test_what_its_time_does_not_reach_is_no_success(run):
    done, trials = run(minutes=0)
    assert (done.returncode, len(trials), trials["jax"]["cause"]) == (2, 10, "it did not finish in time")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["jaxx"], "no workload 'jaxx'"), (["--spec", '{"mode": 1}'], "--spec: "), (["--out=/dev/null/a"], "--out: ")],
)
def test_a_slip_is_named_at_once(run, arguments, cause):
    done, _ = run(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
