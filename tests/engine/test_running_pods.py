"""What a sidecar does beside a running model: saving, picking up, and healing."""

import os
import time

import pytest

from compilecache.agent import autosave
from compilecache.agent.autosave import Autosaver
from compilecache.agent.pod.follow import Follower
from compilecache.agent.pod.healer import Healer
from compilecache.api.agent import Health, PodConfig
from tests.helpers import Faulty, kernels
from tests.layouts import ELF, HEADERS, PICKLE, triton_kernel


def test_a_unit_that_only_waits_for_its_lock_is_saved_once_that_goes(fleet, monkeypatch):
    monkeypatch.setattr(autosave, "_FIRST_RETRY", 0.01)
    pod = fleet.pod({"extensions/e/e.so": ELF, "extensions/e/lock": ""})
    saver = Autosaver(pod.cache)
    assert (saver.due(0), saver.save(0).status) == (True, "skipped")
    (pod.root / "extensions/e/lock").unlink()
    time.sleep(0.02)
    assert (saver.due(0), saver.save(0).status, saver.due(0)) == (True, "saved", False)


def test_only_input_named_units_without_a_local_member_are_picked_up(fleet):
    pod = fleet.pod({"triton/BEGUN/add.ttir": "local", "triton/JUST_MADE/": None})
    published = [triton_kernel(f"triton/{name}") for name in ("NEW", "BEGUN", "JUST_MADE")]
    fleet.pod(published[0] | published[1] | published[2] | {"cuda/index": "i", "mine/a": "a"}).save()
    assert Follower(pod.cache).pick_up().files == len(published[0])
    assert pod.files.keys() == {"triton/BEGUN/add.ttir", *published[0]}
    assert pod.save().status == "skipped"


def test_graphs_are_picked_up_since_the_key_is_the_same(fleet):
    pod, graphs = fleet.pod(), {"inductor/fxgraph/xy/fxy/one": PICKLE, "inductor/aotautograd/a/one": PICKLE}
    fleet.pod(graphs | {"inductor/dynamo/code_state_job.pkl": PICKLE}).save()
    Follower(pod.cache).pick_up()
    assert pod.files == graphs


def test_a_unit_that_a_compiler_begins_during_the_download_is_left_to_it(fleet):
    def begin(operation, *_):
        if operation == "read":
            pod.write({"triton/RACE/add.ttir": "local"})

    pod = fleet.pod()
    fleet.pod(triton_kernel("triton/RACE")).save()
    Follower(pod.using(backend=Faulty(pod.cache.backend, begin)).cache).pick_up()
    assert pod.files == {"triton/RACE/add.ttir": b"local"}


def test_an_idle_pod_costs_one_listing_per_look(fleet):
    fleet.pod(kernels("a")).save()
    calls, pod = [], fleet.warm_pod()
    follower = Follower(pod.using(backend=Faulty(pod.cache.backend, lambda name, *_: calls.append(name))).cache)
    follower.pick_up()
    calls.clear()
    assert [follower.pick_up().status for _ in range(3)] == ["skipped"] * 3
    assert calls == ["blobs"] * 3


def test_picking_up_never_takes_a_pod_past_its_size_cap(fleet):
    pod = fleet.pod(kernels("own"), size_cap=1000)
    fleet.pod(kernels("theirs")).save()
    assert (Follower(pod.cache).pick_up().reason, pod.files) == ("TooLarge", kernels("own"))


def healer_of(pod):
    told = []
    return Healer(PodConfig("model", "", {}, 0, 0), pod.cache, lambda reason, _: told.append(reason)), told


def test_setting_aside_spares_only_the_applications_own_files(fleet):
    fleet.pod(kernels("a") | {"other/z": "z", "loose": "l", f"{HEADERS}/a.h": "h", f"{HEADERS}/a.h.gch": "gpch"}).save()
    pod = fleet.warm_pod().write({"tmp/upload": "private"})
    healer_of(pod)[0].heed(Health(failures=2, is_down=True, set_aside=True))
    assert pod.files == {"tmp/upload": b"private"}


@pytest.mark.parametrize(("generation", "verdict", "stays_cold"), [(1, "Quarantined", False), (0, "CacheKept", True)])
def test_without_a_probe_there_is_no_verdict_until_the_compiling_is_over(fleet, generation, verdict, stays_cold):
    pod, works = fleet.pod(), Health(failures=2, works=True, quiet_needed=600, bad_generation=generation)
    healer, told = healer_of(pod)
    healer.heed(Health(failures=2, is_down=True, set_aside=True))
    healer.heed(works)
    pod.write({"mine/a": "a"})
    healer.heed(works)
    assert told == ["SetAside"]

    os.utime(pod.root / "mine/a", (1e9, 1e9))
    healer.heed(works)
    assert (told, pod.cache.shelf.view().generation) == (["SetAside", verdict], generation + 1)
    assert healer_of(pod)[0].stays_cold == stays_cold  # Also for a sidecar that has been restarted.
