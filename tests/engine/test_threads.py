"""Frames pass through `in_order`, so its promises are those of every transfer."""

import gc
import threading
import time
from itertools import count, islice

import pytest

from compilecache.engine.cache import Deadline
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.clock import Clock
from compilecache.support.threads import Task, in_order
from hack.testbed.cluster import eventually
from tests.helpers import Faulty, noise


def test_results_keep_their_order_and_few_threads_do_the_work():
    def work(number):
        time.sleep(0.003 * (number % 3))
        return number, threading.current_thread()

    numbers, threads = zip(*in_order(work, range(30), threads=3), strict=True)
    assert numbers == tuple(range(30))
    assert len(set(threads)) <= 3


def test_only_a_few_items_are_taken_ahead_of_their_results():
    items = count()
    results = in_order(str, items, threads=2, queued=2)
    assert next(results) == "0"
    assert next(items) == 4


def test_after_an_error_nothing_is_still_being_worked_on():
    begun, ended = set(), set()

    def work(number):
        if not number:
            raise ValueError("the first")
        begun.add(number)
        time.sleep(0.05)
        ended.add(number)

    with pytest.raises(ValueError, match="the first"):
        list(in_order(work, count(), threads=2, queued=2))
    assert begun == ended == {1, 2, 3}


def test_dropping_one_never_waits_for_work_that_hangs():
    released = threading.Event()
    results = in_order(lambda number: number and released.wait(), count(), threads=2)
    next(results)
    try:
        assert Task(results.close).wait(30)
    finally:
        released.set()


@pytest.mark.parametrize("failing", ["save", "load"])
def test_a_failed_transfer_leaves_no_thread_behind(fleet, failing):
    def refuse(operation, *arguments):
        if operation == "put":
            list(islice(arguments[1], 3))
            raise CacheError(ErrorReason.STORE_FULL, "no room")

    pod, before = fleet.pod({"mine/large": noise(40 << 20)}), set(threading.enumerate())
    gc.disable()
    try:
        if failing == "save":
            assert pod.using(backend=Faulty(pod.cache.backend, refuse)).save().reason == "StoreFull"
        else:
            pod.save()
            with open(fleet.layers[0], "r+b") as layer:
                layer.write(bytes(100))
            assert fleet.pod().load().reason == "LayerDamaged"
        eventually(lambda: set(threading.enumerate()) <= before, 30)
    finally:
        gc.enable()


def test_a_deadline_outlives_an_error_of_its_work():
    deadline = Deadline("load", 600, Clock())
    with pytest.raises(ZeroDivisionError):
        deadline.run(lambda: 1 / 0)
    assert deadline.run(lambda: list(deadline.each("ab"))) == ["a", "b"]
