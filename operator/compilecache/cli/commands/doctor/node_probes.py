"""Runs a pod on each architecture. The first that runs writes to the store, and the others read."""

from contextlib import suppress

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.commands.doctor.pods import ProbePods, ProbeResult
from compilecache.kube import resources
from compilecache.kube.kinds import Node
from compilecache.support.objects import Object, dig

UNKNOWN_ARCHITECTURE = "any node"


class NodeProbes:
    def __init__(self, cluster: Cluster, cache: CompileCache, pods: ProbePods) -> None:
        self._cluster = cluster
        self._cache = cache
        self._pods = pods
        self._single_node = cache.spec.storage.single_node
        self._removal: Object | None = None  # Where to run the pod that removes what may have been written.
        self.outcomes: list[tuple[str, ProbeResult]] = []  # With the architecture.
        self.writer: ProbeResult | None = None
        # Mounting it would tie it to a node of our choice.
        self.avoids_the_claim = self._single_node and not self._is_bound()

    @property
    def readers(self) -> list[ProbeResult]:
        return [outcome for _, outcome in self.outcomes if outcome.store and outcome is not self.writer]

    def run(self) -> None:
        groups = self._nodes_by_architecture()
        for architecture, nodes in groups.items():
            self.outcomes.append((architecture, self._run_on(nodes)))
        if not self.writer or self.readers or self._single_node:
            return
        architecture = next(name for name, outcome in self.outcomes if outcome is self.writer)
        others = [node for node in groups[architecture] if node.metadata.name != self.writer.node]
        if others or architecture == UNKNOWN_ARCHITECTURE:
            outcome = self._pods.run("read", _placement(others, self.writer.node), waits_for_a_node=bool(others))
            if others or outcome.node:  # If we cannot list nodes and it was not scheduled, there may be no second node.
                self.outcomes.append((architecture, outcome))

    def clean_up(self) -> list[str]:
        """Removes our file and our pods. Returns a message for each thing that is left."""
        left = []
        if self._removal is not None:
            removal = self._pods.run("remove", self._removal)
            # Where nothing could be written, nothing can be removed.
            was_refused = self.writer and self.writer.store and self.writer.store.status == "error"
            if not was_refused and (cause := _failure(removal)):
                left.append(f"the folder {self._pods.name} may be left in the store: {cause}")
        try:
            self._pods.remove()
        except ClusterError as error:
            left.append(f"pods with the label {names.CACHE}={self._pods.name} are left: {error}")
        return left

    def _run_on(self, nodes: list[Node]) -> ProbeResult:
        placement = _placement(nodes)
        if self.avoids_the_claim or self._cache.only_reads or self.writer:
            step = "none" if self.avoids_the_claim else "list" if self._cache.only_reads else "read"
            return self._pods.run(step, placement)
        earlier, self._removal = self._removal, placement  # In case we are interrupted.
        outcome = self._pods.run("write", placement)
        if outcome.has_no_step_run:
            self._removal = earlier
        elif outcome.node:
            self._removal = placement | _by_name("In", [outcome.node])
        self.writer = outcome if outcome.store else None
        return outcome

    def _nodes_by_architecture(self) -> dict[str, list[Node]]:
        """Returns the nodes that take pods, the least tainted first.

        A user who may not list nodes gets one empty group.
        """
        groups: dict[str, list[Node]] = {}
        with suppress(ClusterError):
            nodes = map(Node.parse, self._cluster.find(resources.NODES, "kubernetes.io/os=linux"))
            only = self._nodes_in_use() if self._single_node else set()
            for node in sorted(nodes, key=lambda node: (len(node.spec.taints), node.metadata.name)):
                is_away = any(taint.key.startswith(("node.kubernetes.io/", "node-role.")) for taint in node.spec.taints)
                if not (is_away or node.spec.unschedulable) and (not only or node.metadata.name in only):
                    groups.setdefault(node.metadata.labels.get("kubernetes.io/arch", ""), []).append(node)
        return dict(list(groups.items())[: 1 if self._single_node else None]) or {UNKNOWN_ARCHITECTURE: []}

    def _nodes_in_use(self) -> set[str]:
        return {node for pod in self._cluster.injected_pods(self._cache) if (node := dig(pod, "spec", "nodeName"))}

    def _is_bound(self) -> bool:
        with suppress(ClusterError):
            return not self._cache.claim_name or self._cluster.is_bound(self._cache.claim_name)
        return False


def _placement(nodes: list[Node], avoided: str = "") -> Object:
    """Returns the spec that puts a pod on one of these nodes, with the first one's taints.

    With none, anywhere but `avoided`.
    """
    if not nodes:
        return _by_name("NotIn", [avoided]) if avoided else {"nodeSelector": {"kubernetes.io/os": "linux"}}
    tolerations = [{"key": taint.key, "operator": "Exists", "effect": taint.effect} for taint in nodes[0].spec.taints]
    return _by_name("In", [node.metadata.name for node in nodes[:100]]) | {"tolerations": tolerations}


def _by_name(operator: str, nodes: list[str]) -> Object:
    terms = [{"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]} for node in nodes]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def _failure(outcome: ProbeResult) -> str:
    if outcome.store:
        return outcome.store.message if outcome.store.reason else ""
    return outcome.problem.message if outcome.problem else "the agent left no result"
