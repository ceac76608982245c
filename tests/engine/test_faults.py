"""Kills, damage, full disks and hangs."""

import errno
import itertools
import os
import random
import signal
import sys
import time

import pytest

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import TransientError
from compilecache.store.backends.retry import Retrying
from compilecache.store.layer.format import HEADER, PIECE_SIZE
from compilecache.store.upkeep import compaction
from compilecache.support import disk
from compilecache.support.clock import Clock
from tests.helpers import Faulty, Fleet, contents, forked, kernels, noise, snapshot

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.utime", "os.listdir"}


def killed_at(step, work):
    """Runs `work` in a process that gets SIGKILL before its nth file operation. False if it had fewer."""

    def doomed():
        steps, write = itertools.count(), os.write

        def count(event, _):
            if event in FILE_EVENTS and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        os.write = lambda *arguments: count("open", ()) or write(*arguments)
        sys.addaudithook(count)
        work()

    status = forked(doomed)()
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def test_a_saver_killed_at_any_point_of_a_save_or_a_compaction_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_LAYERS", 2)
    old, new = kernels("a") | kernels("b"), kernels("c")
    outcomes = set()
    for step in itertools.count():
        (tmp_path / str(step)).mkdir()
        fleet = Fleet(tmp_path / str(step))
        for prefix in "ab":
            fleet.pod(kernels(prefix)).save()
        pod = fleet.pod(new)
        if not killed_at(step, pod.save):
            break
        restored = fleet.warm_pod().files
        assert restored in (old, old | new)
        outcomes.add(len(restored))
        assert not pod.save().reason
        assert fleet.warm_pod().files == old | new
    assert (len(outcomes), len(fleet.layers)) == (2, 1)


def test_a_loader_killed_at_any_point_leaves_whole_files_and_the_next_one_finishes(fleet):
    files = kernels("a") | {"cuda/index": b"1", "cuda/entry": b"2"}
    fleet.pod(files).save()
    for step in itertools.count():
        pod = fleet.pod({"cuda/": None})
        if not killed_at(step, pod.load):
            break
        assert pod.files.items() <= files.items()
        assert not pod.load().reason
        assert pod.files == files
        assert not list(pod.root.glob(".compilecache/staging-*"))
    assert step > 20


def test_old_leftovers_are_collected_and_a_live_savers_work_is_not(fleet):
    fleet.pod(kernels("a")).save()
    key_folder = fleet.layers[0].parent
    dead, live, foreign = key_folder / "1-aa.layer.part", key_folder / "1-bb.layer.part", key_folder / "notes.txt"
    for path, age in ((dead, 7200), (live, 60), (foreign, 7200)):
        path.write_text("half")
        os.utime(path, (time.time() - age,) * 2)
    fleet.pod(kernels("b")).save()
    assert [path.exists() for path in (dead, live, foreign)] == [False, True, True]


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_layer_is_skipped_and_reported_and_the_next_save_restores_it(fleet, seed):
    survivor, victim = kernels("a"), kernels("b", size=400)
    fleet.pod(survivor).save()
    others, holder = fleet.layers, fleet.pod(victim)
    holder.save()
    [layer] = set(fleet.layers) - set(others)
    data, dice = bytearray(layer.read_bytes()), random.Random(seed)
    position = HEADER.size + (len(data) - HEADER.size) * seed // 12 + dice.randrange(50)
    data[position] ^= 1 << dice.randrange(8)
    layer.write_bytes(data[:position] if seed % 3 == 2 else data)

    pod = fleet.pod()
    result = pod.load()
    assert (result.status, result.reason, pod.files) == ("loaded", "LayerDamaged", survivor)
    assert layer.name in result.message

    (holder if seed % 2 else pod.write(victim)).save()
    assert fleet.warm_pod().files == survivor | victim
    assert not layer.exists()


@pytest.mark.parametrize("fault", ["error", "wrong bytes"])
def test_a_passing_read_error_is_not_taken_for_damage(fleet, fault):
    def fail_once(operation, *arguments):
        if operation != "read" or arguments in failed:
            return None
        failed.add(arguments)
        if fault == "error":
            raise TransientError(ErrorReason.STORE_UNAVAILABLE, "Input/output error")
        return bytes(arguments[2])

    fleet.pod(kernels("a")).save()
    failed = set()
    assert fleet.warm_pod(backend=Retrying(Faulty(fleet.pod().cache.backend, fail_once), 20, Clock())).files == kernels(
        "a"
    )
    assert len(failed) >= 2


def test_a_lasting_read_error_never_costs_a_layer(fleet):
    def fail(operation, *_):
        if operation == "read":
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, "Input/output error")

    fleet.pod(kernels("a")).save()
    pod = fleet.pod(backend=Faulty(fleet.pod().cache.backend, fail))
    assert pod.load().reason == "StoreUnavailable"
    pod.write(kernels("b")).save()
    assert fleet.warm_pod().files == kernels("a") | kernels("b")


def test_a_file_that_changes_while_it_is_read_is_left_for_later(fleet):
    def rewrite(operation, *_):
        if operation == "put":
            pod.write({"mine/busy": "half of the next version"})

    pod = fleet.pod({"mine/busy": "first", "mine/calm": "calm"})
    assert pod.using(backend=Faulty(pod.cache.backend, rewrite)).save().files == 1
    assert fleet.warm_pod().files == {"mine/calm": b"calm"}


def test_a_load_needs_a_tenth_more_space_than_it_fills(fleet, monkeypatch):
    fleet.pod({"mine/a": noise(1_000_000)}).save()
    for free, status in ((1_090_000, "error"), (1_120_000, "loaded")):
        monkeypatch.setattr(disk, "free_bytes", lambda _, free=free: free)
        result = fleet.pod().load()
        assert (result.status, result.reason) == (status, "DiskFull" if status == "error" else "")


@pytest.mark.parametrize(("operation", "reason"), [("load", "DiskFull"), ("save", "StoreFull")])
def test_running_short_of_space_midway_stops_cleanly(fleet, monkeypatch, operation, reason):
    large = {f"mine/{n}": noise(PIECE_SIZE, n) for n in range(20)}
    pod = fleet.pod({"mine/local": "x"})
    fleet.pod(large).save() if operation == "load" else pod.write(large)
    before, answers = (pod.files, contents(fleet.store / "keys")), iter([1 << 40] * (2 if operation == "load" else 1))
    monkeypatch.setattr(disk, "free_bytes", lambda _: next(answers, 1000))
    assert getattr(pod, operation)().reason == reason
    assert (pod.files, contents(fleet.store / "keys")) == before
    assert not list(pod.root.glob(".compilecache/staging-*"))


def test_the_size_cap_holds_for_saves_and_loads(fleet):
    pod = fleet.pod({"mine/a": noise(3000)})
    refused = pod.using(size_cap=2048).save()
    assert (refused.reason, refused.message) == ("TooLarge", "the cache comes to 2.9Ki; the cap is 2Ki")
    assert not fleet.layers
    pod.save()
    assert fleet.pod(size_cap=2048).load().reason == "TooLarge"


def failing_renames(monkeypatch, fails):
    real, count = os.rename, itertools.count()

    def rename(*paths):
        if fails(next(count)):
            raise OSError(errno.EIO, "Input/output error")
        real(*paths)

    monkeypatch.setattr(os, "rename", rename)


STORED, LOCAL = {"one/a": b"stored", "two/b": b"stored"}, {"one/a": b"local", "three/c": b"local"}


def test_replace_swaps_the_whole_folder_but_only_on_a_hit(fleet):
    pod = fleet.pod(LOCAL)
    assert (pod.load(replace=True).status, pod.files) == ("miss", LOCAL)
    fleet.pod(STORED).save()
    assert (pod.load(replace=True).status, pod.files) == ("loaded", STORED)
    assert not list(pod.root.glob(".compilecache/backup-*"))


@pytest.mark.parametrize("step", range(4))
def test_a_failed_swap_is_rolled_back(fleet, monkeypatch, step):
    fleet.pod(STORED).save()
    pod = fleet.pod(LOCAL)
    before = snapshot(pod.root)
    failing_renames(monkeypatch, lambda count: count == step)
    assert pod.load(replace=True).status == "error"
    assert snapshot(pod.root) == before


def test_if_the_rollback_fails_too_the_backup_is_kept_and_named(fleet, monkeypatch):
    fleet.pod(STORED).save()
    pod = fleet.pod(LOCAL)
    failing_renames(monkeypatch, lambda count: count >= 2)
    message = pod.load(replace=True).message
    [backup] = pod.root.glob(".compilecache/backup-*")
    assert str(backup) in message
    monkeypatch.undo()
    pod.load()
    assert contents(backup) == LOCAL


def test_read_only_never_writes_even_to_mark_damage(fleet):
    fleet.pod(kernels("a")).save()
    fleet.layers[0].with_name("1-bad.layer").write_text("rubbish")
    before, pod = snapshot(fleet.store), fleet.pod(read_only=True)
    assert pod.load().files == 3
    assert pod.write(kernels("b")).save().status == "skipped"
    assert snapshot(fleet.store) == before
