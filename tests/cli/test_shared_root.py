"""One local root, used under one key after another."""

import shutil
import subprocess
import sys

import pytest

from tests.helpers import COMMAND, cli, cli_json, contents, kernels, write

GRAPH = {"inductor/aotautograd/a/one": b"graph"}
OLD = GRAPH | kernels("old") | {"mine/old": b"old"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def flags(tmp_path, root):
    return ["--store", tmp_path / "store", "--dir", root]


def load_in_python(flags, key="old"):
    return f"import compilecache; compilecache.load_compile_cache(store='{flags[1]}', dir='{flags[3]}', key='{key}')"


def stored(flags, key):
    shutil.rmtree(flags[3])
    cli("load", *flags, f"--key={key}", "--no-inherit")
    return contents(flags[3])


@pytest.mark.parametrize(("flag", "inherited"), [([], kernels("old")), (["--no-inherit"], {})])
def test_a_new_key_gets_only_what_it_inherits_and_the_rest_is_set_aside(flags, root, flag, inherited):
    write(root, OLD | {"tmp/upload": "private"})
    cli("run", *flags, "--key=old", "--", "true")
    done = cli("run", *flags, "--key=new", *flag, "--", "true")
    assert f"the files of another key were moved to {root}/.compilecache/previous" in done.stderr
    assert contents(root) == inherited | {"tmp/upload": b"private"}
    assert contents(root / ".compilecache/previous") == OLD
    assert (stored(flags, "new"), stored(flags, "old")) == (inherited, OLD)


def test_files_that_were_never_saved_are_not_lent_either_and_the_users_own_stay(flags, root):
    cli("load", *flags, "--key=old")
    write(root, GRAPH | {"notes.txt": b"mine"})
    cli("load", *flags, "--key=new")
    assert contents(root) == {"notes.txt": b"mine"}


def test_files_that_are_kept_out_of_the_cache_outlast_any_number_of_keys(flags, root):
    write(root, OLD | {"weights/model.bin": b"weights"})
    for key in "abc":
        cli("run", *flags, f"--key={key}", "--exclude=weights", "--no-inherit", "--", "true")
    assert contents(root) == {"weights/model.bin": b"weights"}


def test_a_save_under_another_key_takes_only_what_is_new(flags, root):
    write(root, OLD)
    cli("save", *flags, "--key=old")
    write(root, {"mine/new": b"new"})
    assert "left out 5 files that another key has used" in cli_json("save", *flags, "--key=new")["message"]
    assert stored(flags, "new") == {"mine/new": b"new"}


def test_what_a_read_only_run_compiled_is_not_published_under_another_key(flags, root):
    cli("run", *flags, "--key=old", "--read-only", "--", "sh", "-c", 'sleep 0.1; echo x > "$0/graph"', root)
    assert cli_json("save", *flags, "--key=new")["files"] == 0


def test_what_a_killed_process_compiled_is_not_published_under_another_key(flags, root):
    code = (
        f"{load_in_python(flags)}; import os, time; time.sleep(0.1); open('{root}/graph', 'w').write('x'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert cli_json("save", *flags, "--key=new").items() >= {"status": "skipped", "files": 0}.items()


def test_one_key_keeps_its_files_with_any_store(flags, root, tmp_path):
    write(root, OLD)
    cli("save", *flags)
    assert cli_json("save", "--store", tmp_path / "second", "--dir", root)["files"] == len(OLD)
    cli("load", "--store", tmp_path / "third", "--dir", root)
    assert contents(root) == OLD


@pytest.mark.parametrize(("key", "left"), [("old", OLD), ("new", {})])
def test_a_root_of_the_first_release_is_known_by_its_ledger(flags, root, key, left):
    write(root, OLD)
    cli("save", *flags, "--key=old")
    next(root.glob(".compilecache/key-*")).unlink()
    assert cli_json("save", *flags, f"--key={key}")["files"] == 0
    assert (cli_json("load", *flags, f"--key={key}", "--no-inherit")["files"], contents(root)) == (0, left)


WAIT = "import os; print(os.environ.get('TORCHINDUCTOR_CACHE_DIR'), flush=True); input()"
HOLDERS = {
    "run": lambda flags: [*COMMAND, "run", *flags, "--key=old", "--", sys.executable, "-c", WAIT],
    "python": lambda flags: [sys.executable, "-c", f"{load_in_python(flags)}; {WAIT}"],
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_root_that_is_in_use_is_left_to_its_key(flags, root, holder):
    write(root, GRAPH)
    with subprocess.Popen(holder(flags), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        other = cli("run", *flags, "--key=new", "--", "sh", "-c", 'echo "at $TORCHINDUCTOR_CACHE_DIR"')
        refused = cli_json("save", *flags, "--key=new")
        other_program = cli("run", *flags, "--key=old", "--", "sh", "-c", 'echo "at $TORCHINDUCTOR_CACHE_DIR"')
        same = subprocess.check_output(holder(flags), input="\n", text=True)
        code = f"{load_in_python(flags)}; {load_in_python(flags, 'new')}; import os; print(*os.environ)"
        assert "TORCHINDUCTOR_CACHE_DIR" not in subprocess.check_output([sys.executable, "-c", code], text=True)
        process.communicate(b"\n")
    assert (other.returncode, other.stdout, other_program.stdout, same) == (0, "at \n", "at \n", f"{root}/inductor\n")
    assert "is in use under another key" in other.stderr
    assert "is in use under another key" in refused["message"]
    assert (contents(root), stored(flags, "new")) == (GRAPH, {})
