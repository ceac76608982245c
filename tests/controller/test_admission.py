"""A replica's watches trail the API server, whose state another replica may already have reported as Ready."""

import asyncio

import pytest

from compilecache.controller import kube
from compilecache.controller.admission import admit_pod
from compilecache.controller.cluster import Cluster
from compilecache.injection.containers import Installation, config_of

POD = {
    "metadata": {"namespace": "ns", "name": "model", "annotations": {"compilecache.dev/cache": "c"}},
    "spec": {"containers": [{"name": "model", "image": "model:1"}]},
}
PAUSED = {"paused": {"reason": "AgentImageUnavailable", "message": "no image", "since": "2026-01-01T00:00:00Z"}}


def state(claim_name="shared", mode="ReadWrite", status=None, access="ReadWriteMany", phase="Bound"):
    spec = {"mode": mode, "storage": {"claimName": claim_name}}
    cache = {"metadata": {"namespace": "ns", "name": "c"}, "spec": spec, "status": status or {}}
    claim = {"metadata": {"namespace": "ns", "name": claim_name}, "status": {"phase": phase, "accessModes": [access]}}
    return cache, claim


class Api:
    def __init__(self, cache, claim):
        self.objects = {kube.CACHES.path("ns", "c"): cache, kube.CLAIMS.path("ns", claim["metadata"]["name"]): claim}
        self.reads = 0

    async def get(self, path):
        self.reads += 1
        return self.objects.get(path)


def admit(watched, api):
    cluster = Cluster(api, ())
    cluster.caches.observe(watched[0])
    cluster.claims.observe(watched[1])
    return asyncio.run(admit_pod(cluster, Installation("agent:1"), POD, dry_run=False))


@pytest.mark.parametrize(
    ("obstructed", "reason"),
    [
        (state(status=PAUSED), "AgentImageUnavailable"),
        (state(mode="Disabled"), "Disabled"),
        (state(access="ReadWriteOnce"), "ClaimNotShareable"),
        (state(claim_name="earlier", access="ReadWriteOnce"), "ClaimNotShareable"),
        (state(phase="Lost"), "ClaimUnbound"),
    ],
)
def test_a_pod_goes_without_only_if_the_obstacle_is_still_there(obstructed, reason):
    assert admit(obstructed, Api(*obstructed)).declined.reason == reason
    assert config_of(admit(obstructed, Api(*state())).pod)


def test_a_usable_cache_costs_no_call_to_the_api_server():
    api = Api(*state())
    assert config_of(admit(state(), api).pod)
    assert api.reads == 0
