"""Files that are only valid together stay together, and nothing half-written takes a good copy's place."""

import os
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from compilecache.engine.save import publishing
from compilecache.frameworks import writers
from tests.helpers import Fleet, paths
from tests.layouts import ELF, FLASH, JAX, PICKLE, flashinfer_module, under

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's leases")


def aged(pod, seconds):
    for path in paths(pod.root):
        os.utime(path, (time.time() - seconds,) * 2)
    return pod


@pytest.mark.parametrize(
    ("name", "good", "torn"),
    [
        ("mine/a", b"whole", b""),
        ("cuda/index", b"whole", b""),
        ("inductor/ab/cab.py", b"whole", b"who"),
        ("inductor/fxgraph/xy/fxy/one", PICKLE, PICKLE[:-2]),
        ("mine/a.cubin", ELF, ELF[:-1]),
        ("jax/f-cache", JAX, JAX[:-1]),
        ("vllm/modelinfos/a.json", b"{}", b"{"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_torn_file_never_replaces_a_good_copy(fleet, name, good, torn):
    fleet.pod({name: good}).save()
    fleet.warm_pod().write({name: torn}).save()
    assert fleet.warm_pod().files == {name: good}


def test_a_journal_may_be_emptied(fleet):
    fleet.pod({"mine/k.db": b"old", "mine/k.db-wal": b"pages"}).save()
    fleet.warm_pod().write(checkpointed := {"mine/k.db": b"old pages", "mine/k.db-wal": b""}).save()
    assert fleet.warm_pod().files == checkpointed


def rows(pod):
    with closing(sqlite3.connect(pod.root / "mine/k.db")) as db:
        return db.execute("select count(*) from kernels").fetchone()[0]


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("sees_writers", [True, False])
def test_a_database_that_met_a_save_in_a_transaction_comes_back_whole(fleet, monkeypatch, journal, sees_writers):
    if not sees_writers:
        monkeypatch.setattr(writers, "_is_open_for_writing", lambda _: None)
    pod = fleet.pod({"mine/": None})
    with closing(sqlite3.connect(pod.root / "mine/k.db")) as db:
        db.executescript(f"pragma journal_mode={journal}; pragma cache_size=10; create table kernels(code)")
        for count in (100, 300, 200):
            db.executemany("insert into kernels values (?)", [(os.urandom(2000),) for _ in range(count)])
            pod.save()
            db.commit()
    pod.save()
    restored = fleet.warm_pod()
    assert (list(restored.files), rows(restored)) == (["mine/k.db"], 600)


@linux_only
def test_a_file_without_a_check_is_not_saved_while_it_is_open_however_long_it_rests(fleet):
    pod = fleet.pod({"mine/done": b"whole"})
    with open(pod.root / "mine/growing", "wb", buffering=0) as file:
        file.write(b"half")
        assert aged(pod, 3600).save(running=True).unfinished == 1
        assert pod.save().unfinished == 1
        assert fleet.warm_pod().files == {"mine/done": b"whole"}
    assert pod.save(running=True).files == 1


@linux_only
def test_beside_a_running_model_only_units_with_a_check_are_saved_at_once(fleet, monkeypatch):
    monkeypatch.setattr(publishing, "_QUIET", 600)
    pod = fleet.pod({"mine/a": "a", "cuda/index": "i", "jax/f-cache": JAX, f"{FLASH}/autotune/rank0.json": "{}"})
    pod.save(running=True)
    assert fleet.warm_pod().files == {"jax/f-cache": JAX}
    assert aged(pod, 700).save(running=True).files == 3


def test_where_writers_cannot_be_seen_a_file_must_rest_for_longer_or_the_model_end(fleet, monkeypatch):
    monkeypatch.setattr(writers, "_is_open_for_writing", lambda _: None)
    monkeypatch.setattr(publishing, "_LONG_QUIET", 600)
    assert aged(pod := fleet.pod({"mine/a": "a"}), 5).save(running=True).files == 0
    assert aged(pod, 700).save(running=True).files == 1
    assert pod.write({"mine/b": "b"}).save().files == 1


def test_a_mount_that_refuses_every_lease_does_not_hold_everything_back(fleet, monkeypatch):
    monkeypatch.setattr(writers, "_is_open_for_writing", lambda _: True)
    assert fleet.pod({"mine/a": "a"}).save().files == 1


def autotuned(folder):
    return lambda run: under(folder, {f"rank{n}.json": f'"{run}{n}"' for n in range(4)})


SETS = {
    "gemm": lambda run: flashinfer_module("gemm_sm90", "gen_gemm_sm90", run),
    "fp4 gemm": lambda run: flashinfer_module("fp4_gemm_cutlass_sm120", "gen_gemm_sm120_cutlass_fp4", run),
    "moe": lambda run: flashinfer_module("fused_moe_90", "cutlass_instantiations/90/gemm_grouped", run),
    "vllm autotune": autotuned("vllm/flashinfer_autotune_cache/0.7.8/90a/f3"),
    "sglang autotune": autotuned("sglang/flashinfer/autotune/0.7.8/sm90/f3"),
    "flashinfer autotune": autotuned("flashinfer/.cache/flashinfer/autotune/v2/e1/entries"),
}


@pytest.mark.parametrize("files_of", SETS.values(), ids=SETS)
def test_the_copies_of_pods_that_saved_at_once_are_never_mixed(fleet, files_of):
    copies = []
    for run in "abcdefgh":
        alone = Fleet(fleet.folder, fleet.folder / f"store-{run}")
        (pod := alone.pod(files_of(run))).save()
        copies.append(pod.files)
        [layer] = alone.layers
        (target := fleet.store / layer.relative_to(alone.store)).parent.mkdir(parents=True, exist_ok=True)
        layer.rename(target)
    restored = fleet.warm_pod()
    assert restored.files in copies
    assert {len(layer.units) for layer in restored.cache.key_folder.view(all_units=True).layers} == {1}
