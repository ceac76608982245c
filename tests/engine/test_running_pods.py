"""What a sidecar does beside a running model: saving, picking up, and healing."""

import pytest

from compilecache.agent.healer import Healer
from compilecache.agent.live_sharing import LiveSharing
from compilecache.engine.life_cycle import LifeCycle
from compilecache.engine.save.publishing import Phase, WorkloadState
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.reports import Order
from tests.helpers import Faulty, kernels
from tests.layouts import ELF, HEADERS, PICKLE, triton_kernel
from tests.simulation.clock import VirtualClock


def test_a_unit_that_only_waits_for_its_lock_is_saved_once_that_goes(fleet):
    with VirtualClock() as clock:
        pod = fleet.pod({"extensions/e/e.so": ELF, "extensions/e/lock": ""}, clock=clock)
        life, state = LifeCycle(pod.cache), (WorkloadState.UNCHECKED, Phase.RUNNING)
        assert (life.is_save_due(*state), life.save(*state).status) == (True, "skipped")
        (pod.root / "extensions/e/lock").unlink()
        clock.sleep(5)
        assert (life.is_save_due(*state), life.save(*state).status, life.is_save_due(*state)) == (True, "saved", False)


def test_only_input_named_units_without_a_local_member_are_picked_up(fleet):
    pod = fleet.pod({"triton/BEGUN/add.ttir": "local", "triton/JUST_MADE/": None})
    published = [triton_kernel(f"triton/{name}") for name in ("NEW", "BEGUN", "JUST_MADE")]
    fleet.pod(published[0] | published[1] | published[2] | {"cuda/index": "i", "mine/a": "a"}).save()
    assert LiveSharing().pick_up(pod.cache).files == len(published[0])
    assert pod.files.keys() == {"triton/BEGUN/add.ttir", *published[0]}
    assert pod.save().status == "skipped"


def test_graphs_are_picked_up_since_the_key_is_the_same(fleet):
    pod, graphs = fleet.pod(), {"inductor/fxgraph/xy/fxy/one": PICKLE, "inductor/aotautograd/a/one": PICKLE}
    fleet.pod(graphs | {"inductor/dynamo/code_state_job.pkl": PICKLE}).save()
    LiveSharing().pick_up(pod.cache)
    assert pod.files == graphs


def test_a_unit_that_a_compiler_begins_during_the_download_is_left_to_it(fleet):
    def begin(operation, *_):
        if operation == "read":
            pod.write({"triton/RACE/add.ttir": "local"})

    pod = fleet.pod()
    fleet.pod(triton_kernel("triton/RACE")).save()
    LiveSharing().pick_up(pod.using(backend=Faulty(pod.cache.backend, begin)).cache)
    assert pod.files == {"triton/RACE/add.ttir": b"local"}


def test_an_idle_pod_costs_one_listing_per_look(fleet):
    fleet.pod(kernels("a")).save()
    calls, pod = [], fleet.warm_pod()
    cache, follower = (
        pod.using(backend=Faulty(pod.cache.backend, lambda name, *_: calls.append(name))).cache,
        LiveSharing(),
    )
    follower.pick_up(cache)
    calls.clear()
    assert [follower.pick_up(cache).status for _ in range(3)] == ["skipped"] * 3
    assert calls == ["blobs"] * 3


def test_picking_up_never_takes_a_pod_past_its_size_cap(fleet):
    pod = fleet.pod(kernels("own"), size_cap=1000)
    fleet.pod(kernels("theirs")).save()
    assert (LiveSharing().pick_up(pod.cache).reason, pod.files) == ("TooLarge", kernels("own"))


def healer_of(pod):
    return Healer(PodConfig(container="model", factors={}), pod.cache)


def test_setting_aside_spares_only_the_applications_own_files(fleet):
    fleet.pod(kernels("a") | {"other/z": "z", "loose": "l", f"{HEADERS}/a.h": "h", f"{HEADERS}/a.h.gch": "gpch"}).save()
    pod = fleet.warm_pod().write({"tmp/upload": "private"})
    healer_of(pod).obey(pod.cache, Order.SET_ASIDE, 0)
    assert pod.files == {"tmp/upload": b"private"}


@pytest.mark.parametrize("verdict", [Order.STAY_COLD, Order.QUARANTINE])
def test_an_order_that_comes_again_or_late_is_not_carried_out_even_by_a_restarted_sidecar(fleet, verdict):
    pod = fleet.pod(kernels("bad"))
    assert not healer_of(pod).obey(pod.cache, verdict, 1)
    assert healer_of(pod).obey(pod.cache, Order.SET_ASIDE, 0)
    pod.write(kernels("cold"))
    assert [
        healer_of(pod).obey(pod.cache, order, 1)
        for order in (Order.SET_ASIDE, verdict, Order.SET_ASIDE, verdict, "New")
    ] == [
        *(False, True),
        *(False, False, False),
    ]
    assert (pod.files, healer_of(pod).stays_cold) == (kernels("cold"), verdict == Order.STAY_COLD)
