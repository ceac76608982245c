"""The command line, as whole processes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from compilecache.cli.flags import COMMANDS
from compilecache.cli.parser import parse
from tests.helpers import cli, cli_json, contents, kernels, write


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
    assert "leaving 0 keys (0B)" in cli("prune", "--store", store, "--max-size", "0").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("load --store s", 2, "--dir is required"),
        ("load --store s --dir d --size-cap lots", 2, "write it like 500Mi"),
        ("load --store ftp://host --dir d", 2, "write a bucket like s3://"),
        ("ls --store s3://bucket?endpont=x", 2, "and not 'endpont'"),
        ("load --store s --dir d --trusted-key file", 2, "holds no Ed25519 public key"),
        ("run --replicas 0 -- true", 2, "from 1 to 256"),
        ("run --follow ( -- true", 2, "not a regular expression"),
        ("sync a b --move --delete", 2, "would empty the target"),
        ("prune --max-age 30", 2, "needs a unit"),
        ("run echo --json", 2, "put -- before the command"),
        ("verify --store .", 1, "holds no cache"),
        ("clear --dir file", 1, "Not a directory"),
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


def test_options_come_from_variables_unless_they_are_given(flags, monkeypatch):
    write(flags[3], kernels("a") | {"inductor/a.log": "x", "inductor/a.txt": "x"})
    variables = {"STORE": flags[1], "DIR": flags[3], "JSON": "yes", "EXCLUDE": "*.log,*.txt", "SIZE_CAP": "lots"}
    for name, value in variables.items():
        monkeypatch.setenv(f"COMPILECACHE_{name}", str(value))
    assert "COMPILECACHE_SIZE_CAP: 'lots' is not a size" in cli("save").stderr
    assert json.loads(cli("save", "--size-cap", "10GB", "--timeout", "90s").stdout)["files"] == 3


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name):
    plugin = Path(sys.executable).with_name("kubectl-compilecache")
    shown = subprocess.check_output([plugin, name, "--help"], text=True)
    examples = [shlex.split(line)[2:] for line in shown.splitlines() if line.startswith("  kubectl compilecache ")]
    assert examples
    for example in examples:
        assert parse(example)[0] == name


def test_a_load_imports_nothing_of_the_operator(flags):
    imported = cli("load", *flags, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.split()[-1] for line in imported.splitlines()}
    assert modules & {
        "zstandard",
        "kopf",
        "kubernetes",
        "yaml",
        "obstore",
        "cryptography",
        "rich",
        "compilecache.api.spec",
    } == {"zstandard"}


def test_a_cluster_command_in_the_agents_image_says_which_image_it_needs():
    without_it = "import sys; sys.modules['aiohttp'] = None; from compilecache.cli.main import console; console()"
    done = subprocess.run([sys.executable, "-c", without_it, "doctor"], capture_output=True, text=True)
    assert (done.returncode, "run this in the operator's image" in done.stderr) == (1, True)


def test_json_is_valid_whatever_a_path_holds(tmp_path):
    done = cli("save", "--store", tmp_path / "s", "--dir", os.fsdecode(b"/nowhere/\xff\x1b[2J"), "--json")
    assert json.loads(done.stdout)["message"] == r"/nowhere/\udcff\x1b[2J is not a folder"


def test_a_keys_id_means_that_key_and_any_other_word_is_a_name(tmp_path):
    def command(verb, key, root="root"):
        return cli_json(verb, "--store", tmp_path / "store", "--dir", tmp_path / root, "--key", key)

    write(tmp_path / "root", kernels("a"))
    key = command("save", "llama")["key"]
    write(tmp_path / "root", kernels("b"))
    saved, loaded = command("save", key), command("load", key, "elsewhere")
    assert (saved["key"], saved["files"], loaded["key"], loaded["files"]) == (key, 3, key, 6)
    assert "was made with another cache root" in command("save", key, "elsewhere")["message"]
    assert command("load", "0123456789abcdef", "third")["key"] != "0123456789abcdef"
