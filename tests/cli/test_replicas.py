"""`run --replicas` rehearses a scale-out."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from compilecache.cli.main import main
from hack.testbed.cluster import eventually
from tests.helpers import COMMAND, cli, has_ended

N = "$COMPILECACHE_REPLICA_INDEX"


@pytest.fixture
def rehearsal(tmp_path):
    def arguments(script, *flags, logs="logs"):
        places = ["--store", tmp_path / "store", "--dir", tmp_path / "root", "--log-dir", tmp_path / logs]
        return ["run", *map(str, places), "--replicas=3", *flags, "--", "sh", "-c", script]

    return arguments


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_each_replica_has_its_own_logs_and_cache_and_the_next_ones_get_the_union(rehearsal, tmp_path):
    script = (
        f'cd "${{TRITON_CACHE_DIR%/*}}"; mkdir -p inductor; touch inductor/{N}; sleep 1; ls inductor; echo $PWD {N} >&2'
    )
    done, logs = cli(*rehearsal(script)), tmp_path / "logs"
    if not summary(logs)["private_caches"] and not os.environ.get("CI"):
        pytest.skip(done.stderr)
    assert (done.returncode, done.stdout) == (0, "")
    for index, replica in enumerate(summary(logs)["replicas"]):
        assert (logs / f"replica-{index}.stdout").read_text() == f"{index}\n"
        assert (logs / f"replica-{index}.stderr").read_text() == f"{tmp_path}/root {index}\n"
        assert (replica["state"], replica["exit_code"], replica["saves"][0]["status"]) == ("succeeded", 0, "saved")

    cli(*rehearsal(script, logs="again"))
    assert [replica["load"]["files"] for replica in summary(tmp_path / "again")["replicas"]] == [3, 3, 3]
    assert (os.listdir(tmp_path / "root"), os.listdir(tmp_path / "root/.compilecache")) == ([".compilecache"], [])


def test_where_private_folders_are_not_allowed_it_says_so_and_goes_on(rehearsal, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("compilecache.local.replicas.ReplicaRunner._obstacle", lambda self: "unshare: not permitted")
    assert main(rehearsal("true")) == 0
    assert "share one cache root" in capfd.readouterr().err
    assert summary(tmp_path / "logs")["private_caches"] is False


def test_a_failing_replica_stops_the_rest_and_all_that_they_started(rehearsal, tmp_path):
    waiting = f"until [ $(cat {tmp_path}/logs/*.stdout | wc -l) = 2 ]; do sleep 0.1; done"
    done = cli(
        *rehearsal(f"if [ {N} = 1 ]; then {waiting}; echo out of memory >&2; exit 5; fi; sleep 600 & echo $!; wait")
    )
    found = summary(tmp_path / "logs")
    assert (done.returncode, found["state"]) == (5, "failed")
    assert found["first_error"] == {"replica": 1, "exit_code": 5, "message": "exited with 5: out of memory"}
    assert [(r["state"], r["exit_code"]) for r in found["replicas"]] == [
        ("stopped", -15),
        ("failed", 5),
        ("stopped", -15),
    ]
    assert not [log for log in tmp_path.glob("logs/*-[02].stdout") if psutil.pid_exists(int(log.read_text()))]


def test_a_replica_that_will_not_stop_is_killed(rehearsal, tmp_path, monkeypatch):
    monkeypatch.setattr("compilecache.local.replicas._GRACE_PERIOD", 0.2)
    waiting = f"until [ $(cat {tmp_path}/logs/*.stdout | wc -l) = 3 ]; do sleep 0.1; done"
    assert main(rehearsal(f"trap '' TERM; echo; {waiting}; [ {N} != 0 ] && sleep 600")) == 1
    assert [replica["exit_code"] for replica in summary(tmp_path / "logs")["replicas"]] == [1, -9, -9]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_summary_is_there_only_once_the_logs_are_complete(rehearsal, tmp_path, number):
    script = "trap 'sleep 0.3; echo last words; exit' TERM; echo $$; sleep 600 & wait"
    with subprocess.Popen([*COMMAND, *rehearsal(script, "--follow")], stdout=subprocess.PIPE, text=True) as process:
        replicas = [psutil.Process(int(process.stdout.readline().split()[1])) for _ in range(3)]
        assert not (tmp_path / "logs/summary.json").exists()
        private = sorted(tmp_path.glob("root/.compilecache/replica-*"))
        cli("clear", "--dir", tmp_path / "root")
        assert all(folder.exists() for folder in private)
        process.send_signal(number)
        rest = process.stdout.read()
    eventually(lambda: all(map(has_ended, replicas)), 30)
    assert process.returncode == -number
    if number == signal.SIGINT:
        assert (summary(tmp_path / "logs")["state"], rest.count("last words")) == ("interrupted", 3)
    else:
        assert not (tmp_path / "logs/summary.json").exists()
        cli(*rehearsal("true", logs="later"))
    assert not any(folder.exists() for folder in private)


def test_follow_shows_the_lines_that_match(rehearsal):
    done = cli(*rehearsal(f"echo noise; printf 'step {N}' >&2; printf \"step {N}\"", "--follow", "step [01]"))
    assert sorted(done.stdout.splitlines()) == ["[0] step 0", "[1] step 1"]


def test_existing_logs_are_never_overwritten(rehearsal, tmp_path):
    cli(*rehearsal("echo first"))
    done = cli(*rehearsal("echo second"))
    assert (done.returncode, "choose another --log-dir" in done.stderr) == (1, True)
    assert (tmp_path / "logs/replica-0.stdout").read_text() == "first\n"
