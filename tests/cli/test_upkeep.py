"""ls, verify, prune, purge and clear."""

import os
import pty
import subprocess
import sys

import pytest

from compilecache.keys.key import Key
from compilecache.protocol.outcomes import KeyNote
from compilecache.store import notes
from tests.helpers import KEY, cli, cli_json, contents, damage, kernels, read_terminal, snapshot, write

OTHER = Key(KEY.factors | {"name": "other", "salt": "x"})


@pytest.fixture
def store(fleet):
    fleet.pod(kernels("a")).save()
    fleet.pod(kernels("b"), key=OTHER).save()
    return ["--store", fleet.store]


def test_ls_shows_keys_with_their_names_sizes_and_last_use(store, fleet):
    newest, oldest = cli_json("ls", *store)["keys"]
    assert (newest["key"], newest["factors"], oldest["key"]) == (OTHER.id, OTHER.factors, KEY.id)
    assert newest["bytes"] + oldest["bytes"] == sum(layer.stat().st_size for layer in fleet.layers)
    header, row, total = cli("ls", *store, "--key", "other").stdout.splitlines()
    assert (header.split()[0], row.split()[0], row.split()[3]) == ("KEY", OTHER.id, newest["last_used"])
    assert (row.split()[1], total.startswith("listed: 1 key")) == ("other", True)


def test_a_workloads_name_picks_its_keys_and_its_note_goes_where_they_go(store, fleet, tmp_path):
    key_folder = fleet.pod().cache.key_folder
    notes.add(
        key_folder.backend, key_folder.items(), KeyNote(("llama",), f"vllm@sha256:{'ab' * 32}", "NVIDIA H100", 300, 60)
    )
    notes.add(key_folder.backend, key_folder.items(), KeyNote(("canary",), cold_seconds=310, warm_seconds=40))
    _, row, _ = cli("ls", *store, "--workload", "llama").stdout.splitlines()
    assert row.split()[:2] + row.split()[4:] == [
        KEY.id,
        "canary,llama",
        "300s",
        "40s",
        "NVIDIA",
        "H100",
        f"vllm@sha256:{'ab' * 6}",
    ]
    assert len(list(fleet.store.glob("keys/*/*.note"))) == 1

    cli("sync", fleet.store, tmp_path / "target", "--workload", "canary")
    [copy] = cli_json("ls", "--store", tmp_path / "target")["keys"]
    assert (copy["key"], copy["workloads"], copy["cold_seconds"]) == (KEY.id, ["canary", "llama"], 300)

    assert "of the workload 'lama'" in cli("purge", *store, "--workload", "lama").stderr
    assert [key["key"] for key in cli_json("purge", *store, "--workload", "llama")["keys"]] == [KEY.id]
    assert ([key["key"] for key in cli_json("ls", *store)["keys"]], list(fleet.store.glob("keys/*/*.note"))) == (
        [OTHER.id],
        [],
    )


def test_a_damaged_note_costs_only_the_description(store, fleet):
    for number, content in enumerate((b"", b"\xff", b"[" * 20_000, b'{"cold_seconds": -1}')):
        (fleet.store / f"keys/{KEY.id}/1-{number}.note").write_bytes(content)
    assert [key["workloads"] for key in cli_json("ls", *store, "--key", KEY.id)["keys"]] == [["test"]]
    assert fleet.warm_pod().files


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ls --cache a --store /b", "not both"),
        ("purge -n serving", "--namespace goes only with --cache"),
        ("ls --store cc://a/b", "--cache NAME"),
        ("sync cc://a /b", "cc://NAMESPACE/NAME"),
        ("sync cc://a/b?contxt=c /b", "no option 'contxt'"),
    ],
)
def test_a_slip_in_naming_a_compilecache_is_a_usage_error(arguments, cause):
    done = cli(*arguments.split())
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize("command", ["ls", "ls --json", "purge --dry-run", "prune --dry-run --max-size=0"])
def test_text_from_a_store_cannot_reach_the_terminal(fleet, command):
    fleet.pod(kernels("a"), key=Key({"name": "\x1b[2J[red]\x9b31m\x07\r\n\u202e"})).save()
    shown = cli(*command.split(), "--store", fleet.store).stdout
    assert ("[red]" in shown, all(character.isprintable() for character in shown.replace("\n", ""))) == (True, True)


def test_verify_reads_everything_and_changes_nothing(store, fleet):
    assert cli_json("verify", *store)["status"] == "verified"
    damage(fleet.layers[0])
    before, done = snapshot(fleet.store), cli("verify", *store)
    assert (done.returncode, fleet.layers[0].name in done.stdout, snapshot(fleet.store)) == (1, True, before)
    assert [problem["reason"] for problem in cli_json("verify", *store)["problems"]] == ["LayerDamaged"]


@pytest.mark.parametrize("command", ["purge", "prune --max-size=0"])
def test_a_dry_run_names_what_would_go(store, fleet, command):
    before = snapshot(fleet.store)
    planned = cli_json(*command.split(), *store, "--dry-run")
    assert snapshot(fleet.store) == before
    done = cli_json(*command.split(), *store)
    assert (planned["keys"], planned["bytes"], len(done["keys"]), fleet.layers) == (done["keys"], done["bytes"], 2, [])


def test_purge_takes_one_key_for_good_and_nothing_that_is_not_ours(store, fleet):
    running, foreign = fleet.warm_pod(), {"notes": b"x", "keys/notes": b"x", f"keys/{KEY.id}/1-a.layer.bak": b"x"}
    write(fleet.store, foreign)
    assert cli("purge", *store, "--key", "typo").returncode == cli("purge", *store, "--key", "").returncode == 1
    assert cli_json("purge", *store, "--key", KEY.id)["status"] == "purged"
    assert running.write(kernels("new")).save().files == 3
    assert (fleet.warm_pod().files, fleet.warm_pod(key=OTHER).files) == (kernels("new"), kernels("b"))
    cli("purge", *store)
    assert {name: data for name, data in contents(fleet.store).items() if data} == foreign


@pytest.mark.parametrize("command", ["ls", "verify", "purge", "prune --max-size=0"])
def test_a_folder_of_stores_does_not_pass_for_an_empty_store(store, fleet, command):
    done = cli(*command.split(), "--store", fleet.folder)
    assert (done.returncode, f"these are: {fleet.store}" in done.stderr, len(fleet.layers)) == (1, True, 2)


def test_a_purge_succeeds_on_an_emptied_store_but_not_where_there_never_was_one(store, fleet):
    assert [cli("purge", *store).returncode for _ in range(2)] == [0, 0]
    assert "holds no cache" in cli("purge", "--store", fleet.pod().root).stderr


def test_clear_empties_a_root_and_follows_no_link(fleet, tmp_path):
    write(tmp_path / "outside", {"kept": "x"})
    pod = fleet.pod(kernels("a") | {"mine/x": "x", "link": tmp_path / "outside", "tmp/upload": "in use"})
    pod.save()
    assert (cli_json("clear", "--dir", pod.root, "--dry-run")["files"], len(pod.files)) == (4, 5)
    assert (cli_json("clear", "--dir", pod.root)["status"], list(pod.files)) == ("cleared", ["tmp/upload"])
    assert (contents(tmp_path / "outside"), pod.load().files) == ({"kept": b"x"}, 4)


@pytest.mark.parametrize("name", ["thesis.tex", ".git/HEAD", "vllm/.git/HEAD"])
def test_what_is_not_a_cache_root_is_never_emptied(fleet, name):
    pod = fleet.pod({name: "x", "inductor/a": "x"})
    pod.load()  # By mistake.
    before, done = snapshot(pod.root), cli("clear", "--dir", pod.root)
    assert (done.returncode, "is not a cache root" in done.stderr, snapshot(pod.root)) == (1, True, before)
    if ".git" in name:
        fleet.pod(kernels("a")).save()
        assert ("git checkout" in pod.load(replace=True).message, snapshot(pod.root)) == (True, before)


def test_a_dry_run_of_a_load_says_what_it_would_replace(tmp_path):
    flags = ["--store", tmp_path / "store", "--dir", tmp_path / "root"]
    write(tmp_path / "root", kernels("a"))
    cli("save", *flags)
    write(tmp_path / "root", kernels("b"))
    before, said = snapshot(tmp_path), cli("load", *flags, "--replace", "--dry-run").stdout
    assert ("holds 3 files (600B); that would replace 6 files" in said, snapshot(tmp_path)) == (True, before)


def test_progress_shows_on_a_terminal_only(store):
    impatient = "import compilecache.cli.progress as p, compilecache.cli.main as m; p._AFTER = 0; m.console()"
    command = [sys.executable, "-c", impatient, "verify", *map(str, store)]
    child, terminal = pty.fork()
    if not child:
        os.execve(sys.executable, command, os.environ | {"TERM": "xterm"})
    assert ("verifying" in read_terminal(terminal), os.waitpid(child, 0)[1]) == (True, 0)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
