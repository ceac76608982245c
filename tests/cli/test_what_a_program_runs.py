"""Under one --key, `run` and the Python API give a program only what its own code compiled."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.helpers import cli, cli_json, contents, write

# Its graph holds all that it was built from.
PROGRAM = """
import os, pathlib, subprocess, sys
if "EDIT_BEFORE_THE_LOAD" in os.environ:
    import formula, time
    time.sleep(0.05)  # A file's times move in steps.
    pathlib.Path(formula.__file__).write_text("GAIN = 9")
if "API" in os.environ:
    import compilecache
    compilecache.load_compile_cache()
import formula, installed
if "EDIT" in os.environ:
    pathlib.Path(formula.__file__).write_text("GAIN = 9")
graph = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "aotautograd/forward/entry")
if not (is_a_hit := graph.exists()):
    graph.parent.mkdir(parents=True)
    compiler = subprocess.check_output("g++", text=True).strip()
    graph.write_text(f"{formula.GAIN} {installed.GAIN} {compiler} {sys.argv[2]}")
print("hit" if is_a_hit else "built", graph.read_text())
if "API" in os.environ:
    compilecache.save_compile_cache()
"""


class Project:
    def __init__(self, folder, is_api):
        self.folder, self.is_api = folder, is_api
        self.env = os.environ | {
            "COMPILECACHE_STORE": str(folder / "store"),
            "COMPILECACHE_DIR": str(folder / "app/cache"),
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "PYTHONPATH": str(folder / "site-packages"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        write(folder, {"app/train.py": PROGRAM})
        self.release()

    def release(self, source=1, package=1, compiler=1):
        files = {
            "app/formula.py": f"GAIN = {source}",
            "site-packages/installed.py": f"GAIN = {package}",
            "site-packages/installed-1.0.dist-info/RECORD": f"installed.py,sha256={package},8",
            "bin/g++": f"#!/bin/sh\necho {compiler}",
        }
        write(self.folder, files)
        for name in files:
            os.utime(self.folder / name, (1, 1))
        (self.folder / "bin/g++").chmod(0o755)

    def run(self, gain=1, *more, **env):
        command = [sys.executable, self.folder / "app/train.py", "--gain", str(gain), *more]
        if self.is_api:
            return subprocess.check_output(command, env=self.env | {"API": "1"} | env, text=True).strip()
        return cli("run", "--", *command, env=self.env | env).stdout.strip()

    def on_a_new_disk(self):
        shutil.rmtree(self.folder / "app/cache")
        return self


@pytest.fixture(params=["run", "the Python API"])
def project(request, tmp_path):
    return Project(tmp_path, request.param != "run")


def test_each_change_misses_once_and_a_rollback_is_warm(project):
    assert project.run() == "built 1 1 1 1"
    for change, graph in (("source", "2 1 1 1"), ("package", "1 2 1 1"), ("compiler", "1 1 2 1")):
        project.release(**{change: 2})
        assert [project.run(), project.on_a_new_disk().run()] == [f"built {graph}", f"hit {graph}"]
    project.release()
    assert [project.run(2), project.run()] == ["built 1 1 1 2", "hit 1 1 1 1"]


def test_results_harmless_flags_and_ignored_factors_stay_warm(project):
    ignore = {"COMPILECACHE_IGNORE": "arg:--run-name,compiler"}
    project.run(1, "--run-name=a", "--port=1", **ignore)
    project.release(compiler=2)
    write(project.folder / "app", {"results.json": "{}", "out/checkpoint-1/model.pt": "1", ".venv/notes.py": "1"})
    assert project.run(1, "--run-name=b", "--port=2", **ignore) == "hit 1 1 1 1"


def test_after_an_edit_under_it_its_graphs_serve_neither_version(project):
    project.run(EDIT="1")
    project.release()
    assert project.run() == "built 1 1 1 1"
    project.release(source=9)
    assert project.on_a_new_disk().run() == "built 9 1 1 1"


def test_run_names_what_changed_under_it(tmp_path):
    command = sys.executable, tmp_path / "app/train.py", "--gain", "1"
    done = cli("run", "--", *command, env=Project(tmp_path, is_api=False).env | {"EDIT": "1"})
    assert f"changed while the command ran: code:{tmp_path}/app" in done.stderr


def test_an_edit_between_an_import_and_the_load_saves_no_graph_under_the_new_code(tmp_path):
    project = Project(tmp_path, is_api=True)
    assert [project.run(EDIT_BEFORE_THE_LOAD="1"), project.run()] == ["built 1 1 1 1", "built 9 1 1 1"]


def test_a_jobs_processes_share_their_variant(tmp_path):
    program = """
import compilecache, multiprocessing
print(compilecache.load_compile_cache().variant, flush=True)
if __name__ == "__main__":
    (child := multiprocessing.get_context("spawn").Process(target=int)).start()
    child.join()
"""
    project = Project(tmp_path, is_api=True)
    write(tmp_path, {"app/train.py": program})
    variants = [variant for rank in (0, 1) for variant in project.run(1, f"--local_rank={rank}").split()]
    assert variants == [variants[0]] * 4


def test_code_elsewhere_in_a_scripts_project_counts(tmp_path):
    project = Project(tmp_path, is_api=False)
    write(tmp_path, {"app/tools/go.py": "import sys; sys.path.insert(0, '.'); import train"})
    command = ["run", "--", sys.executable, "tools/go.py", "--gain", "1"]
    for source, said in ((1, "built"), (1, "hit"), (2, "built")):
        project.release(source)
        assert cli(*command, env=project.env, cwd=tmp_path / "app").stdout == f"{said} {source} 1 1 1\n"


def test_the_packages_of_an_environment_that_a_script_activates_count(tmp_path):
    project, environment = Project(tmp_path, is_api=False), tmp_path / "environment"
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    write(tmp_path, {"app/job.sh": f". {environment}/bin/activate\npython train.py --gain 1"})
    for version, said in ((1, "built"), (1, "hit"), (2, "built")):
        write(packages, {"ops-1.dist-info/RECORD": f"ops.py,sha256={version},8"})
        assert cli("run", "--", "sh", "job.sh", env=project.env, cwd=tmp_path / "app").stdout.split()[0] == said


def test_a_bare_load_finds_what_was_run_last_and_a_bare_save_is_trusted_only_by_a_program_that_ignores_all(project):
    flags = ["--store", project.folder / "store", "--dir", root := project.folder / "app/cache"]
    project.run(1)
    for path in project.folder.glob("store/keys/*/*"):
        os.utime(path, (1, 1))
    project.run(2)
    project.on_a_new_disk()
    assert (cli_json("load", *flags)["inherited_from"], list(contents(root).values())) == ("", [b"1 1 1 2"])
    assert cli_json("save", *flags)["files"] == 1
    assert [project.run(3), project.run(4, COMPILECACHE_IGNORE="*")] == ["built 1 1 1 3", "hit 1 1 1 2"]


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", f"cd app && {sys.executable} train.py --gain 1"],
        ["env", "-C", "app", sys.executable, "-m", "train", "--gain", "1"],
        ["sh", "app/launch.sh"],
    ],
    ids=["in a shell", "as a module", "from a script"],
)
def test_the_source_is_found_however_the_program_is_started(tmp_path, command):
    project = Project(tmp_path, is_api=False)
    write(tmp_path, {"app/launch.sh": f"{sys.executable} app/train.py --gain 1"})
    for source, said in ((1, "built"), (1, "hit"), (2, "built")):
        project.release(source)
        assert cli("run", "--", *command, env=project.env, cwd=tmp_path).stdout == f"{said} {source} 1 1 1\n"


@pytest.mark.parametrize("how", ["pip install a", "conda activate a", ""])
def test_a_program_that_we_cannot_see_gets_no_graph_even_from_its_own_disk(tmp_path, how):
    project = Project(tmp_path, is_api=False)
    fetching = ["sh", "-c", f"true {how}; {sys.executable} train.py --gain 1"]
    command = fetching if how else [sys.executable, "-", "--gain", "1"]
    runs = [cli("run", "--", *command, env=project.env, cwd=tmp_path / "app", input=PROGRAM) for _ in range(2)]
    assert [(done.stdout, "CodeUnknown" in done.stderr) for done in runs] == [("built 1 1 1 1\n", True)] * 2


def test_a_factor_that_no_program_has_is_refused():
    done = cli("run", "--ignore", "run-name", "--", "true")
    assert (done.returncode, "write one like arg:--run-name" in done.stderr) == (2, True)
