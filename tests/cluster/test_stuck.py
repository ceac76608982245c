"""What a real kubelet and scheduler say of a pod that is stuck on our account pauses injection."""

import json
import time

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import is_injected

GATED = {"schedulingGates": [{"name": "wait"}]}


def assert_pauses(space, reason, pod=None):
    """`pod` is for the replacement."""
    assert "start uncached: stuck." in space.await_condition("Ready", "False", reason, timeout=150)["message"]
    space.await_in_every_replica("Ready", reason)
    space.kubectl("delete", "pod", "stuck", "--force")
    assert not is_injected(space.start("replacement", space.stand_in(pod=pod))[0])


@pytest.mark.usefixtures("local_only")
def test_a_volume_that_does_not_mount_until_a_trial_shows_that_it_does(space):
    folder = space.cluster.volumes / f"{space.name}-late"
    space.with_cache(space.claim(folder=folder))
    space.apply(manifests.pod("stuck", space.stand_in()))
    assert_pauses(space, "VolumeUnmountable")

    folder.mkdir()
    eventually(lambda: space.status()["paused"]["nextTrialTime"])
    due = {"status": {"paused": {"nextTrialTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(0))}}}
    space.kubectl("patch", "cc", "cache", "--subresource=status", "--type=merge", "-p", json.dumps(due))
    pods = [manifests.pod(f"next{n}", space.stand_in(pod=GATED)) for n in range(3)]
    assert [is_injected(space.cluster.create("pods", space.name, pod)) for pod in pods] == [True, False, False]
    space.cluster.patch("pods", space.name, "next0", {"spec": {"schedulingGates": None}})
    space.await_condition("Ready", "True")
    assert is_injected(space.start("after", space.stand_in())[0])


@pytest.mark.usefixtures("local_only")
@pytest.mark.parametrize(
    ("image", "non_root", "reason", "cause"),
    [
        ("localhost/no-such-agent:1", False, "AgentImageUnavailable", "cannot be pulled"),
        ("localhost/busybox:1", False, "AgentFailing", "StartError"),
        ("localhost/busybox:1", True, "AgentFailing", "CreateContainerConfigError"),
    ],
)
def test_an_image_that_cannot_be_pulled_or_cannot_run(space, image, non_root, reason, cause):
    space.with_cache(agent={"securityContext": {"runAsNonRoot": non_root}})
    space.apply(manifests.pod("stuck", space.stand_in(pod=GATED)))
    space.kubectl("set", "image", "pod/stuck", f"compile-cache-load={image}")
    space.cluster.patch("pods", space.name, "stuck", {"spec": {"schedulingGates": None}})
    assert_pauses(space, reason)
    assert cause in space.condition("Ready")["message"]


@pytest.mark.usefixtures("local_only")
def test_a_zonal_volume_that_strands_a_pod(space):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node1"]}]}
    space.with_cache(space.claim(nodeAffinity={"required": {"nodeSelectorTerms": [term]}}))
    elsewhere = {"nodeSelector": {"kubernetes.io/hostname": "node2"}}
    space.apply(manifests.pod("stuck", space.stand_in(pod=elsewhere)))
    assert_pauses(space, "VolumeUnreachable", elsewhere)
