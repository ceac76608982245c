"""Real compilers, judged by their own counts of hits and builds."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from compilecache.cache.environment import environment
from compilecache.cache.frameworks import FRAMEWORKS
from hack.testbed.space import PROGRAMS
from tests.helpers import Fleet, cli, contents, paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they expect Triton and GCC")


@pytest.fixture
def machine():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short, since TMPDIR will point into it.
        yield Machine(Path(folder))


class Machine:
    """Every run is a new pod: an empty root at the same path."""

    def __init__(self, folder):
        self.root, self.store = folder / "root", folder / "store"
        inherited = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
        self.env = inherited | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}

    def run(self, program, *arguments, **env):
        shutil.rmtree(self.root, ignore_errors=True)
        command = ["--store", self.store, "--dir", self.root, "--", sys.executable, program, *arguments]
        done = cli("run", *command, env=self.env | env)
        assert done.returncode == 0, done.stderr
        self.saved = "saved: " in done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def python(self, code, *arguments):
        shutil.rmtree(self.root, ignore_errors=True)
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.check_output(command, env=self.env, cwd=self.root.parent, text=True)

    def compile_while_saving(self, program, *arguments):
        """Saves without a pause, each time into a store of its own. Returns those stores, and the finished files."""
        variables = environment(str(self.root), FRAMEWORKS.values(), {}, override=False, move_temp=True).variables
        (self.root / "tmp").mkdir(parents=True)
        (self.root / "tmp/private.key").write_text("the application's")
        fleets = {}
        with subprocess.Popen([sys.executable, program, *map(str, arguments)], env=self.env | variables) as compiler:
            running = True
            while running:
                running = compiler.poll() is None
                fleet = Fleet(self.root.parent, self.root.parent / f"moment-{time.monotonic_ns()}")
                result = fleet.pod_at(self.root).save()
                assert not result.reason, result
                if result.files and fleets.setdefault((result.files, result.bytes), fleet) is not fleet:
                    shutil.rmtree(fleet.store)
                time.sleep(0.01 + result.seconds)
        assert compiler.returncode == 0
        return list(fleets.values()), contents(self.root)

    def assert_every_moment_is_whole(self, moments, finished):
        assert len(moments) >= 3
        for moment in moments:
            pod = moment.warm_pod()
            # A file that differs from how the compiler left it was saved half-written.
            assert [name for name, content in pod.files.items() if finished.get(name) != content] == []
            assert [p for p in paths(pod.root) if p.name.endswith(("lock", "locks", ".tmp", ".key"))] == []
            shutil.rmtree(pod.root)

    def resume_from(self, moment):
        shutil.rmtree(self.root)
        shutil.rmtree(self.store, ignore_errors=True)
        assert moment.pod_at(self.root).load().status == "loaded"
        assert cli("save", "--store", self.store, "--dir", self.root).returncode == 0


def built(call):
    assert call["equals_eager"]
    return call["kernels_built"], call["headers_built"]


def test_inductor_saved_at_any_moment_of_a_compile(machine):
    moments, finished = machine.compile_while_saving(PROGRAMS / "model.py", 16)
    machine.assert_every_moment_is_whole(moments, finished)
    machine.resume_from(moments[-2])
    assert machine.run(PROGRAMS / "model.py", 16)["equals_eager"]

    warm = machine.run(PROGRAMS / "model.py", 16)
    assert (built(warm), warm["graph_hits"], machine.saved) == ((0, 0), 1, False)


def test_inductor_with_distilgpt2(machine):
    cold, warm = (machine.run(PROGRAMS / "model.py", 16, MODEL="distilbert/distilgpt2") for _ in range(2))
    assert min(built(cold)) > 0
    assert (built(warm), warm["graph_hits"] > 0, machine.saved) == ((0, 0), True, False)


@pytest.mark.parametrize("program", ["triton_kernels.py", "jax_function.py"])
def test_kernels_add_up_over_pods(machine, program):
    assert machine.run(PROGRAMS / program, 64, 128) == {"hits": 0, "builds": 2}
    assert machine.run(PROGRAMS / program, 128, 256) == {"hits": 1, "builds": 1}
    assert machine.run(PROGRAMS / program, 64, 128, 256) == {"hits": 3, "builds": 0}
    assert not machine.saved


@pytest.mark.parametrize("program", ["triton_kernels.py", "jax_function.py"])
def test_kernels_saved_at_any_moment_of_a_compile(machine, program):
    sizes = [2**power for power in range(2, 11)]
    moments, finished = machine.compile_while_saving(PROGRAMS / program, *sizes)
    machine.assert_every_moment_is_whole(moments, finished)
    machine.resume_from(moments[1])
    counts = machine.run(PROGRAMS / program, *sizes)
    assert min(counts.values()) > 0
    assert sum(counts.values()) == len(sizes)


def test_ninja_rebuilds_nothing_of_a_restored_extension(machine, tmp_path):
    (source := tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }')
    moments, _ = machine.compile_while_saving(PROGRAMS / "extension.py", source)
    [only] = moments  # Nothing was saved until the build had ended.
    machine.resume_from(only)
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 0}
    assert not machine.saved
    source.write_text('extern "C" int answer() { return 6 * 7; }')
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 2}
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 0}


@pytest.mark.parametrize(
    ("first", "program", "count"),
    [("import torch", "model.py", "headers_built"), ("import jax; jax.jit(abs)(1)", "jax_function.py", "builds")],
)
def test_the_python_api_works_after_the_framework_was_imported(machine, first, program, count):
    block = f"with compilecache.compile_cache(store='store', dir='root'): runpy.run_path('{PROGRAMS / program}')"
    cold, warm = (json.loads(machine.python(f"{first}\nimport compilecache, runpy\n{block}", "4")) for _ in range(2))
    assert (cold[count] > 0, warm[count], warm.get("kernels_built", 0)) == (True, 0, 0)


def test_the_python_api_moves_inductor_even_late_and_says_what_it_cannot_move(machine):
    code = """
import compilecache, torch._inductor.compile_fx
from torch._inductor.codecache import cache_dir
cache_dir()
print(compilecache.load_compile_cache(store="store", dir="root").reason, cache_dir())"""
    assert machine.python(code).split() == ["ImportedFirst", f"{machine.root}/inductor"]
