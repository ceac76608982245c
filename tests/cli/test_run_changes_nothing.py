"""Our variables move a command's caches, and change nothing else for it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from compilecache.local.other_user import change_of_user
from tests.helpers import cli, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")

COMPILE = 'rm "$(mktemp)" && mkdir -p "${TRITON_CACHE_DIR:-$(mktemp -d -p "$0")}/k" && echo worked'


@pytest.fixture
def home(monkeypatch):
    """Only its owner may enter it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("HOME", folder)
        for name in ("XDG_CACHE_HOME", "TMPDIR"):
            monkeypatch.delenv(name, raising=False)
        yield Path(folder)


@pytest.fixture
def header(home, monkeypatch):
    """Where torch would keep one on a machine with a temporary folder of its own."""
    monkeypatch.setenv("LOGNAME", "app")
    monkeypatch.setenv("TMPDIR", str(home / "temp"))
    (home / "temp").mkdir()
    return home / "temp/torchinductor_app/precompiled_headers/cab.h.gch"


def test_tmpdir_stays_as_it_is(home):
    assert cli("run", "--", "sh", "-c", 'echo "${TMPDIR:-unset}"').stdout == "unset\n"


@pytest.mark.parametrize(("content", "arrives"), [("gpc+finished", True), ("gpcWrite", False)])
def test_inductors_header_reaches_another_machine_and_nothing_else_from_tmpdir_does(home, header, content, arrives):
    write(header.parent, {"cold.h": "of another program", "cold.h.gch": "gpc+"})
    os.utime(header.with_name("cold.h.gch"), (1, 1))
    build = f'ls "$0"; mkdir -p "$0"; echo text > "$0/cab.h"; echo {content} > "$0/cab.h.gch"; touch "$TMPDIR/private"'
    cli("run", "--", "sh", "-c", build, header.parent)
    for folder in (home / ".cache/compilecache/root", home / "temp/torchinductor_app"):
        shutil.rmtree(folder)
    assert cli("run", "--", "sh", "-c", build, header.parent).stdout.split() == ["cab.h", "cab.h.gch"] * arrives
    assert not list(home.glob(".cache/compilecache/root/**/private"))


@as_root
def test_no_header_is_taken_from_another_users_folder(home, header):
    header.parent.mkdir(parents=True)
    os.chown(header.parents[1], 65534, 65534)
    cli("run", "--", "sh", "-c", 'echo text > "$0/cab.h"; echo gpc+ > "$0/cab.h.gch"', header.parent)
    assert (header.exists(), list(home.glob(".cache/compilecache/root/**/*.gch"))) == (True, [])


@as_root
@pytest.mark.parametrize("way", ["setpriv", "su", "a script"])
def test_a_command_that_changes_to_another_user_works(home, way):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chmod(scratch, 0o777)
        shell = ["sh", "-c", COMPILE, scratch]
        (home / "entry.py").write_text(f"import os\nos.setuid(65534)\nos.execv('/bin/sh', {shell})")
        command = {
            "setpriv": ["setpriv", "--reuid=65534", *shell],
            "su": ["su", "nobody", "-s", "/bin/sh", *shell[1:]],
            "a script": [sys.executable, home / "entry.py"],
        }[way]
        done = cli("run", "--", *command, cwd="/")
    assert (done.stdout, "seems to change to another user" in done.stderr) == ("worked\n", True), done.stderr


@as_root
@pytest.mark.parametrize(
    ("flags", "script"), [(["--same-user"], ": gosu"), ([], ": sudo apt-get install sum --user-agent su\n# gosu")]
)
def test_one_that_stays_root_is_cached(home, flags, script):
    assert "/root/triton" in cli("run", *flags, "--", "sh", "-c", f"{script}\necho $TRITON_CACHE_DIR").stdout


def test_a_variable_that_the_command_sets_is_named(home):
    done = cli("run", "--", "sh", "-c", "export TRITON_CACHE_DIR=/own; true")
    assert "triton is not cached, because TRITON_CACHE_DIR is set" in done.stderr


@as_root
@pytest.mark.parametrize("text", ["--max-requests-per-user=4", "recommend(user=42)", "x = (su + 1)\nsu = 2"])
def test_words_that_only_look_like_a_change_of_user_are_not_taken_for_one(text):
    assert change_of_user(["python", "-c", text]) == ""
