"""A policy that refuses what we add pauses injection. Any other refusal leaves it alone."""

import asyncio

import pytest

from compilecache.api import names
from compilecache.controller.admission import admit_pod
from compilecache.controller.cluster import Cluster
from compilecache.injection.containers import Installation, config_of
from compilecache.support.objects import timestamp
from hack.testbed import manifests

POLICY = "pods \"{}\" is forbidden: ValidatingAdmissionPolicy 'no-root' with binding 'b' denied request: it is root"
WEBHOOK = 'admission webhook "validate.kyverno.svc" denied the request: \n\nresource Pod/ns/{} was blocked\n\nno-root:'
OPENSHIFT = 'pods "{}" is forbidden: unable to validate against any security context constraint: no-root'
QUOTA = 'pods "{}" is forbidden: exceeded quota: gpus'
NEW_QUOTA = 'pods "{}" is forbidden: status unknown for quota: gpus'


class ReplicaSet:
    """It asks for one pod, again and again, and records each refusal as the real one does."""

    def __init__(self, world, refuses):
        self._world, self.refuses = world, refuses
        self.attempts = []  # For each: whether it was injected.

    def pod(self, tries=12):
        world = self._world
        for pause in (1, 1, 2, 3, 5, 10, 20, 40, 80, 160, 300, 300)[:tries]:
            pod = manifests.pod(name := f"model-{len(self.attempts):05}", {"containers": [{"name": "model"}]})
            owner = {"kind": "ReplicaSet", "uid": "owner", "controller": True}
            pod["metadata"] |= {"namespace": "ns", "generateName": "model-", "ownerReferences": [owner]}
            for _ in range(2):  # As when a later webhook changes it.
                replica = world.random.choice(world.operators).replica
                pod = world.clock.run(admit_pod(replica, Installation("agent:1"), pod, dry_run=False)).pod
            self.attempts.append(bool(config_of(pod)))
            if not (refusal := self.refuses(self.attempts[-1])):
                return world.api.put("pods", pod)
            event = {"type": "Warning", "message": f"Error creating: {refusal.format(name)}"}
            event |= {"involvedObject": owner, "lastTimestamp": timestamp(world.clock.now())}
            world.api.put("events", {"metadata": {"name": "refusal"}} | event)
            world.run(pause)
        return None


@pytest.mark.parametrize("refusal", [POLICY, WEBHOOK, OPENSHIFT])
@pytest.mark.parametrize("seed", range(3))
def test_a_pod_that_is_refused_on_our_account_starts_without_us_and_the_policy_is_named(world, refusal, seed):
    owner = ReplicaSet(world, lambda is_injected: is_injected and refusal)
    assert owner.pod(tries=3)["metadata"]["labels"][names.NOT_INJECTED] == "PolicyRefused"
    world.run(5)
    ready = world.condition("Ready")
    assert (ready.status, ready.reason, "no-root" in ready.message) == ("False", "PolicyRefused", True)
    assert owner.pod(tries=1)

    owner.refuses = lambda _: None
    world.run(310)
    world.start("trial")
    world.until(lambda: world.condition("Ready").status == "True", 10)


@pytest.mark.parametrize("refusal", [POLICY, WEBHOOK, QUOTA, NEW_QUOTA])
@pytest.mark.parametrize("seed", range(3))
def test_a_pod_that_is_refused_on_its_own_account_pauses_nothing_and_later_gets_its_cache(world, refusal, seed):
    owner = ReplicaSet(world, lambda _: refusal)
    assert owner.pod() is None
    assert owner.attempts.count(False) <= (0 if "quota" in refusal else len(world.operators))
    owner.refuses = lambda _: None
    assert config_of(owner.pod())
    world.run(5)
    assert world.condition("Ready").status == "True"


def test_a_full_quota_that_hid_the_policy_does_not_hide_it_for_good(world):
    world.crash(world.follower)
    owner = ReplicaSet(world, lambda is_injected: POLICY if is_injected else QUOTA)
    assert owner.pod(tries=2) is None
    owner.refuses = lambda is_injected: is_injected and POLICY
    assert owner.pod(tries=3)


def test_a_refusal_that_names_the_containers_costs_one_pod_without_them(world):
    world.crash(world.follower)
    owner = ReplicaSet(
        world, lambda is_injected: POLICY + (" (model, compile-cache-load)" if is_injected else " (model)")
    )
    assert (owner.pod(), owner.attempts.count(False)) == (None, 1)


def test_a_slow_listing_of_events_costs_no_pod_its_cache(world, monkeypatch):
    monkeypatch.setattr(Cluster, "events_about", lambda *_: asyncio.sleep(60))
    world.crash(world.follower)
    owner = ReplicaSet(world, lambda _: QUOTA)
    assert (owner.pod(tries=3), owner.attempts) == (None, [True] * 3)
