"""Status as a function of pods and news."""

import pytest
from msgspec import structs

from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem, Reason, Recompiled
from compilecache.controller.status.derive import derive
from compilecache.controller.status.facts import Facts, Updates
from compilecache.injection.summary import Pod
from compilecache.protocol.outcomes import ErrorReason, Result, StoreFigures
from compilecache.protocol.remedies import REMEDIES

CACHE = CompileCache.parse({"metadata": {"name": "c", "generation": 3}, "spec": {"storage": {"claimName": "c"}}})
WARM, MISS, SAVED, SKIPPED = (Result(status, "key") for status in ("loaded", "miss", "saved", "skipped"))
FULL = Result("error", reason="StoreFull", message="no room")


def pod(name, load=WARM, **fields):
    return Pod("ns", name, name, "c", load=load, is_sidecar=True, store=CACHE.store_location, **fields)


def after(pods, *rounds, start=1000):
    """The status after each round of news has been written, a second apart."""
    cache = CACHE
    for now, news in enumerate(rounds or [Updates()], start):
        cache = structs.replace(cache, status=derive(cache, Facts(pods), news, now))
    return cache.status


def state(status):
    return {condition.type: condition.reason for condition in status.conditions}


def test_every_reason_has_a_remedy():
    assert REMEDIES.keys() == {*Reason, *ErrorReason}


def test_two_problems_of_one_kind_give_their_remedy_once():
    facts = Facts([pod("a", None, not_injected="ClaimNotFound")], Problem(Reason.CLAIM_NOT_FOUND, "claim c is gone"))
    message = derive(CACHE, facts, Updates(), 0).conditions[-1].message
    assert (
        message == f"claim c is gone. {REMEDIES['ClaimNotFound']} 1 pod started without the cache (ClaimNotFound): a."
    )


def test_a_new_leader_that_has_heard_nothing_changes_nothing():
    pods, news = [pod("a"), pod("b", MISS)], Updates([("b", FULL)], StoreFigures(1, 2048, 900.0), {"cold": 93.6})
    heard = after(pods, news)
    assert (heard.store.size, heard.startup.cold_seconds, heard.observed_generation) == ("2Ki", 94, 3)
    assert after(pods, news, Updates()) == heard == after(pods[::-1], news)


def test_a_transition_time_moves_only_with_the_status():
    times = {
        c.type: c.last_transition_time[-3:] for c in after([], Updates(), Updates(store=StoreFigures(1))).conditions
    }
    assert times == {"Ready": "40Z", "StorageReady": "40Z", "Populated": "41Z", "Degraded": "40Z"}


@pytest.mark.parametrize(
    ("pods", "then", "reason"),
    [("ab", ("b", SKIPPED), "StoreFull"), ("b", ("b", SKIPPED), "ReadWrite"), ("ab", ("b", SAVED), "ReadWrite")],
)
def test_a_failed_save_stands_until_something_shows_that_it_is_over(pods, then, reason):
    assert state(after(list(map(pod, pods)), Updates([("a", FULL)]), Updates([then])))["Ready"] == reason


def test_only_the_latest_load_can_degrade_but_every_failed_one_is_counted():
    failed = pod("a", Result("error", reason="TimedOut"), loaded_at=5)
    assert state(after([failed, pod("b", loaded_at=4)]))["Degraded"] == "TimedOut"
    outlived = after([failed, pod("b", loaded_at=6)])
    assert (state(outlived)["Degraded"], outlived.pods.load_failed) == ("None", 1)


def test_pods_that_inherited_or_compiled_again_are_counted_among_the_warm_while_they_exist():
    pods = [pod("a"), pod("b", Result("loaded", inherited_from="other")), pod("c"), pod("d", MISS)]
    a, b = (Updates(recompiled=[Recompiled(pod=name, message="why", uids=(name,))]) for name in "ab")
    status = after(pods, a, b, b)
    assert (status.pods.warm, status.pods.inherited, status.pods.recompiled) == (3, 1, 2)
    assert after(pods, a.merged_with(b)).recompiled == status.recompiled

    same_name = structs.replace(pods[1], uid="new")
    later = derive(structs.replace(CACHE, status=status), Facts([pods[0], same_name]), Updates(), 0)
    assert (later.pods.recompiled, later.recompiled.pod, state(later)["Degraded"]) == (1, "a", "Recompiled")
    assert derive(structs.replace(CACHE, status=later), Facts([same_name]), Updates(), 0).recompiled is None


def test_what_a_pod_says_cannot_forge_a_reason_or_an_escape():
    [*_, degraded] = after([pod("a", Result("error", reason="Not A Reason", message="\x1b[2J"))]).conditions
    assert degraded.reason == "InternalError"
    assert "\x1b" not in degraded.message


def test_a_load_that_failed_on_the_store_counts_until_a_save_works_or_the_store_is_another():
    denied = pod("a", Result("error", reason="AccessDenied"), loaded_at=900)
    assert state(after([denied]))["StorageReady"] == "AccessDenied"
    assert state(after([denied], Updates([("a", SAVED)])))["StorageReady"] == "ClaimBound"
    assert state(after([structs.replace(denied, store=("", "s3://former"))]))["StorageReady"] == "ClaimBound"
