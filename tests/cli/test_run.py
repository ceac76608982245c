"""`run` is as good as not there."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from compilecache.engine.root import CacheRoot
from hack.testbed.cluster import eventually
from tests.helpers import COMMAND, cli, has_ended, read_terminal

COMPILE = 'mkdir -p "$TRITON_CACHE_DIR/k" && echo built >> "$TRITON_CACHE_DIR/k/launcher"'
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's prctl or /proc")


@pytest.fixture
def flags(tmp_path):
    return ["--store", tmp_path / "a store", "--dir", tmp_path / "$(root)"]


def test_input_output_and_status_pass_through(flags):
    done = cli("run", *flags, "--", "sh", "-c", f'{COMPILE}; cat; echo "$0"; exit 7', "--json", input="hello ")
    assert (done.returncode, done.stdout) == (7, "hello --json\n")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["miss", "saved"]


def test_with_no_options_everything_goes_under_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    cli("run", "--", "sh", "-c", COMPILE)
    assert sorted(os.listdir(tmp_path / ".cache/compilecache")) == ["root", "store"]
    assert "removed 1 file" in cli("clear").stdout
    assert "restored 1 file" in cli("run", "--", "sh", "-c", COMPILE).stderr
    assert (tmp_path / ".cache/compilecache/root/triton/k/launcher").read_text() == "built\n" * 2


def test_the_command_runs_whatever_is_wrong_with_the_store_or_the_root(tmp_path):
    (tmp_path / "file").touch()
    for store, root in (("file", "root"), ("store", "file"), ("s3://b?endpoint=http://127.0.0.1:9&credentials=x", "r")):
        done = cli("run", "--store", store, "--dir", root, "--", "echo", "ran", cwd=tmp_path)
        assert (done.returncode, done.stdout) == (0, "ran\n")


def serving(flags, script="echo $$; exec sleep 600"):
    command = [*COMMAND, "run", *flags, "--", "sh", "-c", f"{COMPILE}; {script}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def test_it_saves_while_the_command_runs_and_ends_by_the_same_signal(flags):
    with serving(flags) as process:
        eventually(lambda: list(flags[1].glob("keys/*/*.layer")), 60)
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_signals_reach_the_commands_own_handlers(flags):
    names = ["HUP", "INT", "USR1", "TERM"]
    traps = "; ".join(f"trap 'echo {name}' {name}" for name in names)
    with serving(flags, f"{traps}; trap 'exit 3' USR2; echo; while :; do sleep 0.05; done") as process:
        process.stdout.readline()
        for name in names:
            process.send_signal(getattr(signal, f"SIG{name}"))
            assert process.stdout.readline() == f"{name}\n"
        process.send_signal(signal.SIGUSR2)
    assert process.returncode == 3


@linux_only
def test_the_command_starts_with_the_signal_settings_that_it_would_have_had(flags):
    def settings(*wrapper):
        script = f"trap '' HUP; exec {shlex.join(map(str, wrapper))} grep -E 'Sig(Blk|Ign)' /proc/self/status"
        masks = subprocess.check_output(["sh", "-c", script]).split()[1::2]
        return [int(mask, 16) & ~(3 << 31) for mask in masks]  # Signals 32 and 33 are the C library's own.

    assert settings(*COMMAND, "run", *flags, "--") == settings()


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(flags):
    program = """
import os, signal, time
caught = []
signal.signal(signal.SIGINT, lambda *_: caught.append(1))
print("typed", input("ready?"), all(map(os.isatty, range(3))))
while not caught: time.sleep(0.01)
time.sleep(0.5)
print("caught", len(caught))"""
    child, terminal = pty.fork()
    if not child:
        os.execv(sys.executable, [*COMMAND, "run", *map(str, flags), "--", sys.executable, "-c", program])
    for awaited, typed in (("ready?", b"yes\n"), ("typed yes True", b"\x03")):
        read_terminal(terminal, awaited)
        os.write(terminal, typed)
    assert ("caught 1" in read_terminal(terminal), os.waitpid(child, 0)[1]) == (True, 0)


@linux_only
def test_nothing_that_the_command_started_outlives_a_killed_run(flags):
    script = "echo $$; sleep 600 & echo $!; (setsid sleep 600 & echo $!); wait"
    with serving(flags, script) as process:
        family = [psutil.Process(int(process.stdout.readline())) for _ in range(3)]
        process.kill()
    eventually(lambda: all(map(has_ended, family)), 30)


def test_several_runs_share_one_folder(flags):
    script = 'mkdir -p "$TORCHINDUCTOR_CACHE_DIR/k" && echo $0 > "$TORCHINDUCTOR_CACHE_DIR/k/$0"'
    run = ["run", *flags, "--ignore=*", "--"]
    runs = [subprocess.Popen([*COMMAND, *run, "sh", "-c", script, str(n)]) for n in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    cli("clear", *flags[2:])
    assert cli(*run, "sh", "-c", 'cat "$TORCHINDUCTOR_CACHE_DIR"/k/*').stdout.split() == list("012345")


def test_a_dry_run_prints_a_script_and_touches_nothing(flags, tmp_path):
    command = ["sh", "-c", 'echo "$COMPILECACHE_REPLICA_INDEX $TRITON_CACHE_DIR"']
    script = cli("run", *flags, "--replicas=2", "--log-dir", tmp_path / "logs", "--dry-run", "--", *command).stdout
    assert not os.listdir(tmp_path)
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"0 {flags[3]}/triton\n1 {flags[3]}/triton\n"
    assert cli("load", *flags, "--json").stdout.split('"key":"')[1][:16] in script


@linux_only
def test_a_signal_to_the_whole_group_arrives_once(flags):
    program = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {15})
print(flush=True)
print(bool(signal.sigwait({15})), bool(signal.sigtimedwait({15}, 1)))"""
    with serving(flags, f"exec {shlex.join([sys.executable, '-c', program])}") as process:
        process.stdout.readline()
        assert psutil.Process(process.pid).children()[0].cmdline()[0] == "keeper"
        process.send_signal(signal.SIGSTOP)  # So that its copy comes too late to merge with the first.
        os.killpg(process.pid, signal.SIGTERM)
        time.sleep(0.1)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == "True False\n"


def test_a_signal_during_the_last_save_does_not_lose_it(flags):
    with serving(flags, "echo $$; exec sleep 600") as process:
        command = int(process.stdout.readline())
        with CacheRoot(str(flags[3])).locked(60):
            os.kill(command, signal.SIGKILL)
            eventually(lambda: not psutil.Process(process.pid).children())
            time.sleep(0.2)
            process.terminate()
    assert (process.returncode, len(list(flags[1].glob("keys/*/*.layer")))) == (-signal.SIGKILL, 1)


def test_closed_streams_stay_closed_for_the_command_and_do_not_trouble_us(flags):
    command = [*COMMAND, "run", *map(str, flags), "--", "sh", "-c", f"{COMPILE}; ! echo lost"]
    assert subprocess.run(f"{shlex.join(command)} <&- >&- 2>&-", shell=True).returncode == 0
    assert subprocess.run(f"{shlex.join([*COMMAND, 'ls', *map(str, flags[:2])])} >&-", shell=True).returncode == 0
