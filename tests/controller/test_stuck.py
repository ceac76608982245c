"""A claim that never binds takes minutes to tell from a slow one, so this is not among the cluster's tests."""

import asyncio

import pytest
from msgspec import structs

from compilecache.api.outcomes import Result
from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem, Status
from compilecache.controller import stuck
from compilecache.injection.summary import Pod

CACHE = CompileCache.parse({"metadata": {"name": "c"}, "spec": {"storage": {"claimName": "c"}}})
NO_VOLUME = "0/2 nodes are available: 2 node(s) didn't find available persistent volumes to bind."
CHOSEN = {"annotations": {"volume.kubernetes.io/selected-node": "node1"}}


@pytest.mark.parametrize(
    ("unscheduled", "claim", "age", "reason"),
    [
        (NO_VOLUME, {}, 200, "ClaimUnbound"),
        (NO_VOLUME, {}, 20, None),
        ("", CHOSEN, 200, "ClaimUnbound"),
        ("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.", {}, 200, None),
    ],
)
def test_a_pod_that_waits_for_our_claim_pauses_injection(unscheduled, claim, age, reason):
    pods = [Pod("ns", "waiting", "1", "c", created=1000, unscheduled=unscheduled)]
    found = asyncio.run(stuck.find(None, CACHE, {"metadata": claim, "status": {"phase": "Pending"}}, pods, 1000 + age))
    assert (found and found.reason) == reason


@pytest.mark.parametrize(("loaded_at", "still_paused"), [(1100, True), (1499, False)])
def test_only_a_load_from_after_the_last_stuck_pod_ends_the_pause(loaded_at, still_paused):
    pause = stuck.pause(CACHE, Problem("VolumeUnmountable", "no mount. Delete: a"), [], 1000)
    pods = [Pod("ns", "lucky", "1", "c", load=Result("miss"), loaded_at=loaded_at)]
    assert bool(stuck.pause(structs.replace(CACHE, status=Status(paused=pause)), None, pods, 1500)) == still_paused
