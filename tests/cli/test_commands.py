"""The command line, as whole processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from hack.testbed.cluster import eventually
from tests.helpers import COMMAND, cli, cli_json, contents, kernels, write

COMPILE = 'mkdir -p "$TRITON_CACHE_DIR/k" && echo built >> "$TRITON_CACHE_DIR/k/launcher"'


@pytest.fixture
def flags(tmp_path):
    return ["--store", tmp_path / "a store", "--dir", tmp_path / "$(root)"]


def test_miss_save_load_and_prune(flags):
    store, root = flags[1], flags[3]
    miss = cli_json("load", *flags)
    assert (miss["status"], miss.keys() >= {"key", "files", "bytes", "seconds", "message"}) == ("miss", True)
    write(root, kernels("a"))
    assert cli_json("save", *flags).items() >= {"status": "saved", "files": 3, "bytes": 600, "key": miss["key"]}.items()
    assert cli("save", *flags).stdout.startswith("skipped: nothing new to save")

    root.rename(root.with_name("old"))
    assert cli_json("load", *flags, "--key", "other", "--no-inherit")["status"] == "miss"
    assert (cli("load", *flags).returncode, contents(root)) == (0, kernels("a"))
    assert "0B remain under 0 keys" in cli("prune", "--store", store, "--max-size", "0").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("load --store s", 2, "required: --dir"),
        ("load --store s --dir d --size-cap lots", 2, "write it like 500Mi"),
        ("load --store s3://bucket --dir d", 2, "not the path of a folder"),
        ("save --store d/s --dir d", 2, "inside one another"),
        ("save --store s --dir missing", 1, "missing is not a folder"),
        ("load --store file --dir d", 1, "Not a directory"),
        ("load --store s --dir file", 1, "Not a directory"),
        ("prune --store missing", 1, "missing is not a folder"),
        ("run --store s --dir d -- ./missing", 127, "cannot run ./missing"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(tmp_path, arguments, status, cause):
    (tmp_path / "file").touch()
    done = cli(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_run_passes_input_output_and_status_through_and_saves(flags):
    done = cli("run", *flags, "--", "sh", "-c", f"{COMPILE}; cat; exit 7", input="hello")
    assert (done.returncode, done.stdout) == (7, "hello")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["miss", "saved"]


def test_run_runs_the_command_whatever_is_wrong_with_the_store_or_the_root(tmp_path):
    (tmp_path / "file").touch()
    for store, root in (("file", "root"), ("store", "file")):
        done = cli("run", "--store", store, "--dir", root, "--", "echo", "ran", cwd=tmp_path)
        assert (done.returncode, done.stdout) == (0, "ran\n")


def serving(flags):
    script = f"{COMPILE}; echo $$; exec sleep 600"
    return subprocess.Popen([*COMMAND, "run", *flags, "--", "sh", "-c", script], stdout=subprocess.PIPE)


def test_run_saves_while_the_command_runs_and_ends_by_the_same_signal(flags):
    with serving(flags) as process:
        eventually(lambda: list(flags[1].glob("keys/*/*.layer")), 60)
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a child of its parent's death")
def test_the_command_does_not_outlive_a_killed_run(flags):
    with serving(flags) as process:
        child = psutil.Process(int(process.stdout.readline()))
        os.kill(process.pid, signal.SIGKILL)
        assert process.stdout.read() == b""  # Ends only once the command, which shares it, has gone.
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_load_imports_nothing_of_the_operator(flags):
    imported = cli("load", *flags, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.split()[-1] for line in imported.splitlines()}
    assert modules & {"zstandard", "kopf", "kubernetes", "yaml", "compilecache.api.spec"} == {"zstandard"}


def test_json_is_valid_whatever_a_path_holds(tmp_path):
    done = cli("save", "--store", tmp_path / "s", "--dir", os.fsdecode(b"/nowhere/\xff\x1b[2J"), "--json")
    assert json.loads(done.stdout)["message"] == r"/nowhere/\udcff\x1b[2J is not a folder"
