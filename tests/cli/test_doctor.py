"""What doctor makes of clusters that the throwaway one cannot be: several architectures, one node, a lost answer."""

from types import SimpleNamespace

import pytest

from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem
from compilecache.cli.cluster.access import ClusterError
from compilecache.cli.commands.doctor.node_probes import NodeProbes
from compilecache.cli.commands.doctor.nodes import node_checks
from compilecache.cli.commands.doctor.pods import ProbeResult
from compilecache.protocol.outcomes import Result
from hack.testbed import manifests

GPU = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


def node(name, architecture, *taints):
    return {"metadata": {"name": name, "labels": {"kubernetes.io/arch": architecture}}, "spec": {"taints": taints}}


def worked(on):
    return ProbeResult(on, store=Result("saved"), report=Result("verified"))


class Cluster:
    """Its pods end as the outcomes say, one after another. With no nodes, they may not be listed."""

    def __init__(self, nodes, *outcomes):
        self._nodes, self._outcomes = nodes, list(outcomes)
        self.steps, self.placements = [], []

    def find(self, *_):
        if not self._nodes:
            raise ClusterError("forbidden")
        return self._nodes

    def run(self, step, placement, **_):
        self.steps.append(step)
        self.placements.append(placement)
        if isinstance(outcome := self._outcomes.pop(0), BaseException):
            raise outcome
        return outcome

    def checks(self):
        pods = SimpleNamespace(run=self.run, remove=lambda: None, name="doctor-1")
        probes = NodeProbes(self, CompileCache.parse(manifests.compile_cache()), pods)
        return [
            (check.name, check.status) for check in node_checks(probes, only_reads=False) if check.status != "passed"
        ]


def test_each_architecture_gets_a_pod_and_one_that_cannot_run_the_agent_is_named():
    junk = ProbeResult("arm", Problem("AgentFailing", "exec format error"), has_no_step_run=True)
    nodes = [node("a", "amd64"), node("b", "amd64"), node("arm", "arm64", GPU)]
    cluster = Cluster(nodes, worked("a"), junk, worked("b"), worked("a"))
    assert (cluster.checks(), cluster.steps) == ([("agent", "failed")], ["write", "read", "read", "remove"])
    assert cluster.placements[1]["tolerations"] == [GPU | {"operator": "Exists"}]


def test_a_single_node_is_no_failure_even_if_nodes_may_not_be_listed():
    cluster = Cluster([], worked("a"), ProbeResult("", Problem("NotStarted", "no node fits")), worked("a"))
    assert cluster.checks() == [("store: read", "skipped")]


def test_what_may_have_been_written_is_removed_when_no_result_comes():
    cluster = Cluster([node("a", "amd64")], ProbeResult("", Problem("NotStarted", "connection refused")), worked("a"))
    assert (("agent", "failed") in cluster.checks(), cluster.steps) == (True, ["write", "remove"])


def test_and_after_an_interrupt():
    cluster = Cluster([node("a", "amd64")], KeyboardInterrupt(), worked("a"))
    with pytest.raises(KeyboardInterrupt):
        cluster.checks()
    assert cluster.steps == ["write", "remove"]
