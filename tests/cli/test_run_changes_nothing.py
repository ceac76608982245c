"""Our variables move a command's caches, and change nothing else for it."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from compilecache.agent.local import temp
from compilecache.agent.local.other_user import change_of_user
from tests.helpers import cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")

BIND = """
import os, socket, tempfile
socket.socket(socket.AF_UNIX).bind(os.path.join(tempfile.gettempdir(), "s" * 67))
print(os.path.realpath(tempfile.gettempdir()))
"""
COMPILE = 'rm "$(mktemp)" && mkdir -p "${TRITON_CACHE_DIR:-$(mktemp -d -p "$0")}/k" && echo worked'


@pytest.fixture
def home(monkeypatch):
    """Its path has 16 characters, and only its owner may enter it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("HOME", folder)
        for name in ("XDG_CACHE_HOME", "TMPDIR"):
            monkeypatch.delenv(name, raising=False)
        yield Path(folder)


def test_a_socket_binds_as_far_below_tmpdir_as_rays_does(home):
    assert cli("run", "--", sys.executable, "-c", BIND).stdout == f"{home}/.cache/compilecache/root/tmp\n"


def test_a_link_that_leads_elsewhere_is_not_used(home):
    link = Path(temp.short_path(f"{home}/.cache/compilecache/root"))
    link.symlink_to(home)
    assert cli("run", "--", "sh", "-c", 'echo "${TMPDIR:-unset}"').stdout == "unset\n"
    link.unlink()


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
