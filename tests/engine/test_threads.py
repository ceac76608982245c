"""Frames pass through `in_order`, so its promises are those of every transfer."""

import threading
import time
from itertools import count

import pytest

from compilecache.support.threads import in_order


def test_results_keep_their_order_and_few_threads_do_the_work():
    def work(number):
        time.sleep(0.003 * (number % 3))
        return number, threading.current_thread()

    numbers, threads = zip(*in_order(work, range(30), threads=3), strict=True)
    assert numbers == tuple(range(30))
    assert len(set(threads)) <= 3


def test_only_a_few_items_are_taken_ahead_of_their_results():
    items = count()
    results = in_order(str, items, threads=2)
    assert next(results) == "0"
    assert next(items) == 4
    results.close()


def test_after_an_error_nothing_is_still_being_worked_on():
    begun, ended = set(), set()

    def work(number):
        if not number:
            raise ValueError("the first")
        begun.add(number)
        time.sleep(0.05)
        ended.add(number)

    with pytest.raises(ValueError, match="the first"):
        list(in_order(work, count(), threads=2))
    assert begun == ended == {1, 2, 3}
