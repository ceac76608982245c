"""When a cache is suspect, and when it is guilty."""

import time
from itertools import pairwise

import pytest
from msgspec import structs

from compilecache.api.agent import PickUp
from compilecache.api.outcomes import Result
from compilecache.controller.healing import History, Scope
from compilecache.injection.summary import Model, Pod

NOW = 100_000
WARM, COLD = Result("loaded", "key", generation=3, contents="same"), Result("miss", "key")
CRASHED = Model(failures=1, failed_at=NOW - 50, failed_after=10)
SERVING = Model(ready=True, up_since=NOW - 40)


def pod(name, model, load=WARM, at=0, **fields):
    return Pod(
        "ns", name, name, "c", NOW - 900 + at, scope="s", load=load, loaded_at=NOW - 900 + at, model=model, **fields
    )


def scope(*pods):
    return Scope(list(pods), {}, NOW)


def failed(name, **fields):
    return pod(name, CRASHED, finished=True, **fields)


TWICE = failed("a"), failed("b")


@pytest.mark.parametrize(
    ("pods", "cold"),
    [
        (TWICE[:1], False),
        (TWICE, True),
        ((failed("a", load=COLD), failed("b", load=COLD)), False),
        ((failed("rank0"), failed("rank1", load=structs.replace(WARM, key="other"))), False),
        ((*TWICE, pod("well", SERVING)), False),
        ((*TWICE, pod("writer", SERVING, COLD)), True),
        ((*TWICE, pod("from before the bad layer", SERVING, structs.replace(WARM, contents="less"), at=-1)), True),
        ((*TWICE, pod("about to crash", Model(ready=True, up_since=NOW - 9))), True),
        ((*TWICE, failed("trial", load=COLD, at=1, on_trial=True)), False),
        ((*TWICE, pod("trial", SERVING, COLD, at=1, on_trial=True)), False),
        ((pod("after days", structs.replace(CRASHED, failures=2, failed_after=9e4), finished=True),), False),
    ],
)
def test_when_the_next_pod_starts_cold(pods, cold):
    assert scope(*pods).wants_cold_start() == cold


def test_a_cold_attempt_must_outlast_the_failed_ones_before_it_condemns():
    def health(up_for):
        trial = pod("a", structs.replace(CRASHED, failures=2, ready=True, up_since=NOW - up_for))
        found = scope(trial).health(trial)
        return found.works, found.bad_generation

    assert [health(15), health(30)] == [(False, 0), (True, 3)]


def test_a_rank_does_not_work_while_another_of_its_group_keeps_failing():
    waiting = pod("rank0", Model(ready=True, up_since=NOW - 500), COLD, group="0")
    verdicts = [scope(waiting, pod("rank1", CRASHED, COLD, group=group)).health(waiting).works for group in "01"]
    assert verdicts == [False, True]


def test_a_failure_while_a_pod_is_being_deleted_or_evicted_does_not_count():
    def history(last_seen):
        found, killed = History(), Model(failures=1, failed_at=time.time(), failed_after=10)
        for name in "ab":
            steps = [
                None,
                pod(name, killed if last_seen == "failed" else Model()),
                pod(name, killed, leaving=True),
                None,
            ]
            for old, new in pairwise(steps):
                found.pod_changed(old, new)
        found.forget_old()
        return found.scope("ns", "c", "s").wants_cold_start()

    assert [history("starting"), history("failed")] == [False, True]


LOOPING = structs.replace(CRASHED, failures=2)


def test_a_rank_that_is_serving_keeps_its_files():
    ranks = [pod(name, model, group="") for name, model in (("serving", SERVING), ("starting", Model(up_since=1)))]
    failing = pod("failing", LOOPING, structs.replace(WARM, key="other"), group="")
    assert [scope(failing, *ranks).health(rank).set_aside for rank in ranks] == [False, True]


def test_a_cold_pod_that_picked_files_up_heals_like_a_warm_one():
    looping = pod("a", LOOPING, COLD)
    assert [scope(looping).health_after(looping, picked).set_aside for picked in (None, PickUp(NOW, 1))] == [
        False,
        True,
    ]


def test_a_cold_attempt_condemns_nothing_that_a_later_pod_runs_well_on():
    trial = pod("trial", SERVING, COLD, at=2, on_trial=True)
    assert scope(*TWICE, trial).health(trial).bad_generation == 3
    assert scope(*TWICE, pod("well", SERVING, at=1), trial).health(trial).bad_generation == 0


def test_failures_before_a_long_run_are_forgiven():
    history, before, verdicts = History(), None, []
    for failures, ran_for in ((5, 9e4), (6, 10), (7, 10)):
        now = pod("a", Model(failures=failures, failed_at=time.time(), failed_after=ran_for))
        history.pod_changed(before, before := now)
        verdicts.append(history.scope("ns", "c", "s").health(now).set_aside)
    assert verdicts == [False, False, True]
