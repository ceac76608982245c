"""A bad cache heals, an innocent one stays, and pods that are stuck on us stop being given what they are stuck on."""

import json
import time

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import is_injected, load_result

LWS = "leaderworkerset.sigs.k8s.io"
PROBED = {
    "startupProbe": {"exec": {"command": ["test", "-e", "/dev/shm/serving"]}, "periodSeconds": 1, "failureThreshold": 4}
}


def poison(space, writer):
    """The pod that wrote it runs on, as it never has to load it."""
    space.await_event("Saved", writer)
    saves = len(space.events("Saved"))
    space.compile_in(writer["metadata"]["name"], "poison")
    eventually(lambda: len(space.events("Saved")) > saves)


def await_replacement(space, pod):
    space.await_event("Quarantined", pod)
    space.await_event("Saved", pod)


@pytest.mark.parametrize("failure", [{}, {"container": PROBED, "HANG": "1"}], ids=["crashes", "never gets Ready"])
def test_a_cache_on_which_the_model_fails_is_replaced_for_everyone(space, failure):
    space.with_cache()
    spec = space.stand_in(**failure)
    poison(space, space.start("writer", spec)[0])

    victim, said = space.start("victim", spec)
    assert (load_result(victim)["files"], said) == (2, ["built a"])
    await_replacement(space, victim)

    space.kubectl("delete", "pod", "writer")  # Its last save must not put the poison back.
    healed, said = space.start("healed", spec)
    assert (said, load_result(healed)["generation"], load_result(healed)["files"]) == (["hit a"], 2, 1)


def test_the_cache_stays_if_the_cold_attempt_fails_too_or_another_pod_runs_well_on_it(space):
    space.with_cache()
    space.await_event("Saved", space.start("writer", space.stand_in())[0])
    space.start("content", space.stand_in())
    space.apply(*(manifests.pod(name, space.stand_in()) for name in ("doomed", "picky")))

    assert "other pods run well" in space.await_event("CacheKept", space.serving("picky")[0])["message"]
    assert "failed too" in space.await_event("CacheKept", space.pods("doomed")[0])["message"]
    later, said = space.start("later", space.stand_in())
    assert (said, load_result(later)["generation"]) == (["hit a"], 1)


def test_a_job_whose_pods_are_replaced_heals(space):
    space.with_cache()
    spec = space.stand_in(ONCE="1", KERNELS="a poison")
    space.await_event("Saved", space.start("writer", spec | {"restartPolicy": "Never"})[0])
    space.apply(manifests.workload("Job", "job", space.stand_in(ONCE="1")))  # Which inherits the poison.
    space.kubectl("wait", "--for=condition=Complete", "job/job", "--timeout=150s")
    assert [load_result(pod)["status"] for pod in space.pods("job")] == ["loaded", "loaded", "miss"]
    await_replacement(space, space.pods("job")[-1])
    assert space.start("healed", space.stand_in(ONCE="1") | {"restartPolicy": "Never"})[1] == ["hit a"]


def group(space, name, container=None):
    """The pods of one LeaderWorkerSet group. The tests play its controller."""
    labels = {f"{LWS}/name": "lws", f"{LWS}/group-index": name, f"{LWS}/template-revision-hash": "1"}
    for rank in (0, 1):
        pod = manifests.pod(f"{name}{rank}", space.stand_in(container), **labels, **{f"{LWS}/worker-index": str(rank)})
        space.cluster.create("pods", space.name, pod)


def poisoned_group(space):
    space.with_cache()
    group(space, "writer")
    space.await_event("Saved", space.serving("writer0")[0])
    poison(space, space.serving("writer1")[0])


def test_the_ranks_of_a_group_that_is_recreated_go_cold_together(space):
    poisoned_group(space)
    group(space, "failing")
    eventually(lambda: space.pods("failing1")[0]["status"]["containerStatuses"][0]["restartCount"])
    space.kubectl("delete", "pod", "failing0", "failing1")
    for attempt in ("second", "third"):  # The first may have been deleted after one failure, or after two.
        group(space, attempt)
        if eventually(lambda attempt=attempt: load_result(space.pods(f"{attempt}1")[0]))["status"] == "miss":
            break
        eventually(lambda: space.pods("second1")[0]["status"]["containerStatuses"][0]["restartCount"])
        space.kubectl("delete", "pod", "second0", "second1")
    for rank in (0, 1):
        pod, said = space.serving(f"{attempt}{rank}")
        assert said == ["built a"]
        await_replacement(space, pod)


def test_the_ranks_of_a_group_that_restarts_in_place_go_cold_together(space):
    poisoned_group(space)
    group(space, "victim", {"readinessProbe": {"tcpSocket": {"port": 1}}})  # No rank is Ready without the others.
    for rank in (0, 1):
        space.await_event("SetAside", eventually(lambda rank=rank: space.pods(f"victim{rank}")[0]))
    assert {event["related"]["name"] for event in space.events("SetAside")} == {"victim0", "victim1"}
    assert space.kubectl("exec", "victim0", "--", "sh", "-c", "ls -A $TORCHINDUCTOR_CACHE_DIR").stdout == ""


def assert_pauses_and_recovers(space, reason, mend):
    def allow_a_trial():
        due = {"status": {"paused": {"nextTrialTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(0))}}}
        eventually(lambda: space.status()["paused"]["nextTrialTime"])
        space.kubectl("patch", "cc", "cache", "--subresource=status", "--type=merge", "-p", json.dumps(due))

    space.apply(manifests.pod("stuck", space.stand_in()))
    assert "start uncached: stuck." in space.await_condition("Ready", "False", reason)["message"]
    space.await_in_every_replica("Ready", reason)
    space.kubectl("delete", "pod", "stuck", "--force")
    assert not is_injected(space.start("replacement", space.stand_in())[0])

    mend()
    assert space.condition("Ready")["reason"] == reason
    allow_a_trial()
    unscheduled = space.stand_in(pod={"schedulingGates": [{"name": "wait"}]})
    tried = [space.cluster.create("pods", space.name, manifests.pod(f"next{n}", unscheduled)) for n in range(3)]
    assert list(map(is_injected, tried)) == [True, False, False]
    space.cluster.patch("pods", space.name, "next0", {"spec": {"schedulingGates": None}})
    space.await_condition("Ready", "True")
    assert is_injected(space.start("after", space.stand_in())[0])


@pytest.mark.usefixtures("local_only")
def test_injection_pauses_while_the_volume_does_not_mount(space):
    folder = space.cluster.volumes / f"{space.name}-late"
    space.with_cache(space.claim(folder=folder))
    assert_pauses_and_recovers(space, "VolumeUnmountable", folder.mkdir)


@pytest.mark.disruptive
def test_injection_pauses_while_the_agents_image_cannot_be_pulled(space):
    space.with_cache()
    try:
        space.cluster.install(agent={"image": "localhost/no-such-agent:1"})
        assert_pauses_and_recovers(space, "AgentImageUnavailable", space.cluster.install)
    finally:
        space.cluster.install()
