"""What `warm` makes of manifests, before it reaches a cluster."""

from types import SimpleNamespace

import pytest

from compilecache.cli.cluster.access import ClusterError
from compilecache.cli.commands.warm.outcome import CannotWarmError
from compilecache.cli.commands.warm.plan import plan
from compilecache.cli.commands.warm.warm_up import WarmUp
from compilecache.injection.summary import Pod
from hack.testbed import manifests
from tests.helpers import cli

MODEL = {"name": "model", "image": "model:1"}
LEADER = {"job-name": "group", "batch.kubernetes.io/job-completion-index": "0"}
SHARES_A_CLAIM = {"containers": [MODEL], "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu-0"}]}
READS_ITS_LABEL = {"env": [{"name": "MODEL", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['model']"}}}]}


def planned(workload, *services, labels=()):
    return plan(workload, list(services), {}, dict(labels), "")


def deployment(model=MODEL):
    workload = manifests.workload("Deployment", "llama", {"containers": [model]})
    workload["spec"]["template"]["metadata"]["labels"] |= {"model": "8b", "team": "search"}
    return workload


def group():
    spec = {"containers": [MODEL], "subdomain": "front"}
    return manifests.workload("Job", "group", spec, completionMode="Indexed", completions=2, parallelism=2)


def service(**spec):
    return manifests.core("Service", "front", {"selector": {"model": "8b"}} | spec)


def test_the_pod_loses_the_labels_that_selectors_use_but_for_those_it_reads_or_is_given():
    assert planned(deployment(), service()).pod["metadata"]["labels"] == {"team": "search"}
    kept = planned(deployment(MODEL | READS_ITS_LABEL), service(), labels={"app": "llama"}).pod
    assert (sorted(kept["metadata"]["labels"]), len(kept["spec"]["readinessGates"])) == (["app", "model", "team"], 1)


@pytest.mark.parametrize(
    ("workload", "services", "cause"),
    [
        (deployment(MODEL | READS_ITS_LABEL), [service(publishNotReadyAddresses=True)], "front would send it traffic"),
        (deployment() | {"kind": "RayCluster"}, [], "a RayCluster of apps cannot be warmed"),
        (group() | {"apiVersion": "batch.volcano.sh/v1alpha1"}, [], "a Job of batch.volcano.sh cannot"),
        (group(), [service()], "not headless"),
        (manifests.workload("Deployment", "a", SHARES_A_CLAIM), [], "share the device of the ResourceClaim gpu-0"),
        (deployment(MODEL | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}), [], "takes a GPU by"),
        (
            group(),
            [service(clusterIP="None"), manifests.core("Service", "leader", {"selector": LEADER})],
            "leader would",
        ),
        (deployment() | {"kind": "Rollout", "apiVersion": "argoproj.io/v1alpha1"}, [], "belongs in spec.template"),
        (
            manifests.workload("Job", "a", {"containers": [MODEL]}, completionMode="Indexed", completions=9),
            [],
            "whole Job",
        ),
    ],
)
def test_what_cannot_be_warmed_is_refused_with_the_reason(workload, services, cause):
    with pytest.raises(CannotWarmError, match=cause):
        planned(workload, *services)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no workload with the annotation"), ("kind: [Pod", "stdin, document 1")]
)
def test_input_without_a_workload_is_an_error(text, cause):
    done = cli("warm", "-f", "-", input=text)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_a_server_without_a_probe_is_done_once_its_saves_have_stopped_even_if_its_log_was_unreadable(monkeypatch):
    def logs(*_):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return '{"event": "save", "status": "saved"}\n' * answer

    monkeypatch.setattr("time.monotonic", lambda: now)
    answers, now, shown = iter([0, 0, ClusterError("down"), 1, 2, 2]), 0, []
    warm_up = WarmUp(SimpleNamespace(log=logs), None, None, None, timeout=3600, show=shown.append)
    verdicts = []
    for _ in range(6):
        now += 50
        verdicts.append(warm_up._has_gone_quiet(Pod("ns", "model", "uid", "cache")))
    assert (verdicts, shown) == ([False] * 5 + [True], ["150s: cannot read the sidecar's log: down"])
