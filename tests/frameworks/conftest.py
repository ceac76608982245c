"""A machine on which real compilers run, as one pod after another."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from compilecache.api.names import STATE_FOLDER
from compilecache.frameworks.declarations import chosen
from compilecache.frameworks.environment import environment
from compilecache.frameworks.redaction import Redactor
from compilecache.frameworks.units import Entry
from compilecache.keys.key import Key
from tests.helpers import Fleet, cli, cli_json, contents, paths


@pytest.fixture
def machine():
    if sys.platform != "linux":
        pytest.skip("they expect Triton and GCC")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Machine(Path(folder))


def as_stored(content):
    Redactor().redact(Entry(b"", 0, 0, len(content)), 0, memoryview(changed := bytearray(content)))
    return changed


class Machine:
    """Every run is a new pod: an empty root and an empty temporary folder, at the same paths."""

    is_checked_engine = False

    def __init__(self, folder):
        self.root, self.store = folder / "root", folder / "store"
        self.temp = folder / "temp"
        self.temp.mkdir()
        self.env = os.environ | {"TMPDIR": str(self.temp)}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}
        self.env["PYTHONPATH"] = str(Path(__file__).with_name("startup"))

    def without_vector_instructions(self):
        """Inductor's probes for them are half of a cold compile. Tests of what it stores must keep them."""
        self.env["TORCHINDUCTOR_VEC_ISA_OK"] = "0"

    def with_arguments_as_requests(self):
        """One workload then meets other shapes in each pod."""
        self.env["COMPILECACHE_IGNORE"] = "command"

    def _start_afresh(self):
        for folder in (self.root, self.temp):
            shutil.rmtree(folder, ignore_errors=True)
        self.temp.mkdir()

    def run(self, program, *arguments, flags=(), same_disk=False, **env):
        if not same_disk:
            self._start_afresh()
        command = ["--store", self.store, "--dir", self.root, *flags, "--", sys.executable, program, *arguments]
        done = cli("run", *command, env=self.env | env)
        assert done.returncode == 0, done.stderr
        self.saved = "saved: " in done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def run_as_pod(self, factors, program, *arguments, **env):
        """With a key of any factors, which the command line cannot give."""
        shutil.rmtree(self.root, ignore_errors=True)
        pod = (
            Fleet(self.root.parent, self.store)
            .pod_at(self.root)
            .using(key=Key(factors), is_checked_engine=self.is_checked_engine)
        )
        assert not pod.load().reason
        variables = self.variables()
        output = subprocess.check_output([sys.executable, program, *arguments], env=self.env | variables | env)
        assert not pod.save().reason
        return json.loads(output)

    def variables(self):
        return environment(str(self.root), chosen(None, ""), {}, command="", override=False).variables

    def save(self):
        return cli_json("save", "--store", self.store, "--dir", self.root)

    def python(self, code, *arguments):
        self._start_afresh()
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.check_output(command, env=self.env, cwd=self.root.parent, text=True)

    def compile_while_saving(self, program, *arguments):
        """Saves without a pause, each time into a store of its own. Returns those stores, and the finished files."""
        variables = self.variables() | {"TMPDIR": f"{self.root}/tmp"}  # In place of a pod's mount.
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
        return list(fleets.values()), {name: as_stored(content) for name, content in contents(self.root).items()}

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
        shutil.rmtree(self.root / STATE_FOLDER)  # It would say that these files are another key's.
        assert self.save()["status"] == "saved"
        self.env["COMPILECACHE_IGNORE"] = "*"  # A bare save vouches for no program.
