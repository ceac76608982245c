"""Whatever comes between a model's restart and the sidecar's answer to it, no graph crosses to another image."""

import errno
import os
import signal
import time
from pathlib import Path

import pytest

from compilecache.agent.healer import Healer
from compilecache.agent.live_sharing import LiveSharing
from compilecache.agent.observing import handover, waiting
from compilecache.engine.root import moves
from compilecache.engine.save import save
from compilecache.engine.save.publishing import Timing
from compilecache.keys.key import Key
from compilecache.protocol.reports import Order
from tests.engine.test_inheritance import ALL_KEYS, PARENT
from tests.engine.test_waiting import GRAPH, ON_A_TAG, Started, store
from tests.helpers import forked, paths, write

OTHER_GRAPH = "inductor/aotautograd/b/one"


def running_on_image_a(fleet):
    started = Started(fleet.pod(key=Key(PARENT)))
    started.start_the_model(ago=60)
    started.confirm("a")
    return started


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pick_up_brings_no_graph_once_a_restart_has_overtaken_it(fleet, restarts):
    started = running_on_image_a(fleet)
    store(fleet, "a")
    cache = started.tracker.for_a_pick_up()
    if restarts:
        started.start_the_model()
    LiveSharing().pick_up(cache)
    if restarts:
        started.confirm("b")
    assert (GRAPH in started.pod.files) == (not restarts)


def test_a_save_that_a_restart_has_overtaken_stores_nothing_under_the_earlier_key(fleet):
    started = running_on_image_a(fleet)
    cache = started.tracker.checked()
    started.start_the_model()
    started.pod.write({GRAPH: ALL_KEYS[GRAPH]})
    assert (save(cache, Timing()).status, fleet.layers) == ("skipped", [])


def store_as_built_at(fleet, when):
    pod = fleet.pod(dict.fromkeys((GRAPH, OTHER_GRAPH), ALL_KEYS[GRAPH]), key=Key(PARENT, {"imageID": "a"}))
    for path in paths(pod.root):
        os.utime(path, (when, when))
    assert pod.save().files == 2


@pytest.mark.parametrize("is_recorded", [True, False])
def test_what_a_neighbour_built_after_a_restart_is_not_taken_for_the_models_own(fleet, is_recorded):
    started = running_on_image_a(fleet)
    started.start_the_model_unnoticed(ago=30)
    store_as_built_at(fleet, time.time() - 20)
    assert LiveSharing().pick_up(started.tracker.for_a_pick_up()).files == 2
    if not is_recorded:  # The sidecar was killed before it got to that.
        started.pod.cache.write_ledger({})
    started.tracker.step()
    started.confirm("b")
    assert started.pod.files == {}


def test_nor_is_what_was_built_on_a_node_whose_clock_is_ahead(fleet):
    store_as_built_at(fleet, time.time() + 3600)
    started = running_on_image_a(fleet)
    started.pod.write({f"{GRAPH}-more": ALL_KEYS[GRAPH]})
    waiting.hide(started.tracker.cache, lambda _: True, time.time() + 1)  # As in a sandbox, where starts share a root.
    assert started.pod.files == {}


def test_an_edit_takes_a_picked_up_graph_away_unless_the_model_has_read_it(fleet):
    started, started_at = running_on_image_a(fleet), time.time() - 30
    store_as_built_at(fleet, time.time() - 20)
    LiveSharing().pick_up(cache := started.tracker.for_a_pick_up())
    read = started.pod.root / OTHER_GRAPH
    os.utime(read, ns=(time.time_ns(), read.stat().st_mtime_ns))
    waiting.hide(cache, lambda _: True, started_at, spares_what_was_read=True)
    assert started.pod.files.keys() == {OTHER_GRAPH}


def test_an_order_to_restore_is_not_done_if_a_restart_has_overtaken_it(fleet):
    started = running_on_image_a(fleet)
    healer = Healer(ON_A_TAG, started.pod.cache)
    healer.obey(cache := started.tracker.for_a_pick_up(), Order.SET_ASIDE, 0)
    store(fleet, "a")
    started.start_the_model()
    assert not healer.obey(cache, Order.RESTORE, 0)
    started.confirm("a")
    assert healer.obey(started.tracker.for_a_pick_up(), Order.RESTORE, 0)


@pytest.mark.parametrize("with_init_containers", [False, True])
def test_what_a_killed_load_had_left_to_move_does_not_come_in_under_another_image(fleet, with_init_containers):
    started = running_on_image_a(fleet)
    write(Path(os.fsdecode(started.pod.cache.root.new_folder(b"staging")), "complete"), {GRAPH: ALL_KEYS[GRAPH]})
    if with_init_containers:
        started = Started(started.pod)
    else:
        started.start_the_sidecar()
    started.start_the_model()
    started.confirm("b")
    assert GRAPH not in started.pod.files


def test_a_sidecar_that_is_killed_after_the_word_still_knows_whose_files_wait(fleet):
    store(fleet, "a")
    (started := Started(fleet.pod(key=Key(PARENT)))).start_the_model()

    def be_killed_before_they_go():
        waiting.release = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        started.confirm("b")

    assert forked(be_killed_before_they_go)() == -signal.SIGKILL
    started.start_the_sidecar()
    started.tracker.step()
    assert (started.tracker.cache.key.observed, GRAPH in started.pod.files) == ({"imageID": "b"}, False)


def test_attempts_that_were_never_confirmed_leave_no_graph_to_the_one_that_is(fleet):
    started = Started(fleet.pod(key=Key(PARENT)))
    for _ in range(2):
        started.start_the_model()
        started.pod.write({GRAPH: ALL_KEYS[GRAPH]})
    started.start_the_model()
    started.confirm("b")
    assert (started.pod.files, started.tracker.is_reading) == ({}, False)


def fill_the_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_graph_that_cannot_be_kept_for_later_is_deleted(fleet, monkeypatch):
    (started := running_on_image_a(fleet)).pod.write({GRAPH: ALL_KEYS[GRAPH]})
    monkeypatch.setattr(moves, "move_unit", fill_the_disk)
    started.start_the_model()
    assert started.pod.files == {}


def test_no_graph_is_saved_from_a_root_that_is_not_the_models(fleet, monkeypatch):
    (started := Started(fleet.pod(key=Key(PARENT)))).start_the_model()
    started.pod.write({GRAPH: ALL_KEYS[GRAPH]})
    monkeypatch.setattr(waiting, "hide", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        started.start_the_model()
    started.confirm("b")
    save(started.tracker.checked(), Timing())
    assert fleet.warm_pod(key=Key(PARENT, {"imageID": "b"})).files == {}


def test_a_handover_that_was_killed_in_its_second_try_is_finished(fleet, monkeypatch):
    started = running_on_image_a(fleet)
    with monkeypatch.context() as patch:
        patch.setattr(handover, "exchange", fill_the_disk)
        started.start_the_model()

    def be_killed_halfway():
        handover._move_in = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        started.tracker.step()

    assert forked(be_killed_halfway)() == -signal.SIGKILL
    started.start_the_sidecar()
    started.tracker.step()
    started.confirm("b")
    assert started.tracker.checked().key.observed == {"imageID": "b"}
