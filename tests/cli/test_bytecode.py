"""`run --bytecode` keeps Python's bytecode, and stale bytecode never runs."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from compilecache.local.variables import variables_for
from tests.helpers import cli

# It counts the modules that Python compiles.
PROGRAM = """
import sys
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(str(details[1])))
sys.path += sys.argv[1:]
import answer, json
print(json.dumps([answer.VALUE, [path.rpartition("/")[2] for path in compiled if path.endswith(".py")]]))
"""


@pytest.fixture
def pod(tmp_path):
    """Runs the program in a new pod of an image that writes no bytecode. Its module has a fixed time and size."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    (code := tmp_path / "code").mkdir()

    def run(value, on_the_path=True, same_disk=False, flags=()):
        (code / "answer.py").write_text(f"VALUE = {value}")
        os.utime(code / "answer.py", (1, 1))
        if not same_disk:
            shutil.rmtree(tmp_path / "root", ignore_errors=True)
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(code) if on_the_path else ""}
        places = "--store", tmp_path / "store", "--dir", tmp_path / "root"
        command = tmp_path / "image/bin/python", "-c", PROGRAM, code
        done = cli("run", *places, "--bytecode", *flags, "--", *command, env=env, cwd=tmp_path / "image")
        run.said = done.stderr
        return json.loads(done.stdout)

    return run


def test_the_second_pod_compiles_nothing_and_a_changed_module_alone_is_compiled_again(pod):
    value, compiled = pod(1)
    assert (value, {"answer.py", "decoder.py"} <= set(compiled), "unfinished" in pod.said) == (1, True, False)
    assert (pod(1), "saved" in pod.said) == ([1, []], False)
    assert pod(2) == [2, ["answer.py"]]
    assert pod(2) == [2, []]


def test_a_module_that_only_the_program_finds_is_kept_from_the_second_pod_on_and_is_never_stale(pod):
    assert pod(1, on_the_path=False)[0] == 1
    assert pod(2, on_the_path=False) == [2, ["answer.py"]]
    assert pod(2, on_the_path=False) == [2, []]
    assert pod(3, on_the_path=False) == [3, ["answer.py"]]


def test_nor_is_what_a_run_that_saves_nothing_has_left_on_the_disk(pod):
    assert [pod(value, False, same_disk=True, flags=["--read-only"])[0] for value in (1, 2)] == [1, 2]


def test_a_script_that_is_named_like_a_python_runs_once(tmp_path):
    (script := tmp_path / "python_serve.sh").write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/runs')
    script.chmod(0o755)
    (tmp_path / "python").symlink_to("/bin/true")
    cli("run", "--store", tmp_path / "store", "--dir", tmp_path / "root", "--bytecode", "--", script, "serve")
    assert (tmp_path / "runs").read_text() == "serve\n"


def test_none_is_kept_for_a_program_that_works_among_modules_in_the_top_folder(fleet, monkeypatch):
    cache = fleet.pod(bytecode=True).cache
    monkeypatch.chdir("/")
    monkeypatch.setattr(os, "listdir", lambda path, real=os.listdir: ["labels.py"] if path == "/" else real(path))
    variables, [uncached] = variables_for(cache, {}, ["python", "handler.py"])
    assert ("PYTHONPYCACHEPREFIX" in variables, "bytecode is not cached" in uncached.message) == (False, True)
