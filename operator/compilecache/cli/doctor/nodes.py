"""The checks that take real pods: the agent on each architecture, the store from two nodes, and the operator."""

from collections.abc import Iterator
from contextlib import suppress

from compilecache.api import names
from compilecache.api.outcomes import Result
from compilecache.api.remedies import REMEDIES
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason
from compilecache.cli.doctor.checks import Check, failed, passed, skipped
from compilecache.cli.doctor.pods import Outcome, ProbePods
from compilecache.cli.kubectl import Kubectl, KubectlError
from compilecache.cli.output import say
from compilecache.injection.kinds import Node, PodObject, read
from compilecache.support.objects import Object, listed

_ARCHITECTURE = "kubernetes.io/arch"
_ANY = "any node"
_REMEDIES = REMEDIES | {
    Reason.AGENT_FAILING: "Build for it, as with `make images PLATFORMS=linux/amd64,linux/arm64`. Check spec.agent.",
}
_NOT_STARTED = "Mend what that names, or raise --wait if it only takes longer."


class NodeChecks:
    def __init__(self, kubectl: Kubectl, cache: CompileCache, pods: ProbePods) -> None:
        self._kubectl = kubectl
        self._cache = cache
        self._pods = pods
        self._single_node = cache.spec.storage.single_node
        self._writer: Outcome | None = None
        self._may_have_written_on: list[Node] | None = None  # Also if we are interrupted before we hear of it.

    def checks(self) -> Iterator[Check]:
        try:
            outcomes = self._run()
        finally:
            if (cleanup := self._clean_up()).status == "failed":
                say(cleanup.message)  # Also if we were interrupted.
        for architecture in dict.fromkeys(architecture for architecture, _ in outcomes):
            yield _agent(architecture, [outcome for other, outcome in outcomes if other == architecture])
        ran = [outcome for _, outcome in outcomes]
        yield from self._store(ran)
        yield _reports(ran)
        yield cleanup

    def _run(self) -> list[tuple[str, Outcome]]:
        """A pod on each architecture. The first that runs writes, and the others read."""
        groups, outcomes = self._nodes_by_architecture(), []
        for architecture, nodes in groups.items():
            outcomes.append((architecture, self._run_on(nodes)))
        readers = [outcome for _, outcome in outcomes if outcome.store and outcome is not self._writer]
        if self._writer and not (readers or self._single_node):
            architecture = next(name for name, outcome in outcomes if outcome is self._writer)
            nodes = groups[architecture]
            if (others := [node for node in nodes if node.metadata.name != self._writer.node]) or not nodes:
                outcomes.append((architecture, self._run_on(others, avoided=self._writer.node)))
        return outcomes

    def _run_on(self, nodes: list[Node], avoided: str = "") -> Outcome:
        step = "list" if self._cache.only_reads else "read" if self._writer else "write"
        if step != "write":
            return self._pods.run(step, _placement(nodes, avoided))
        self._may_have_written_on = nodes
        outcome = self._pods.run(step, _placement(nodes, avoided))
        self._writer = outcome if outcome.store else None
        self._may_have_written_on = [n for n in nodes if n.metadata.name == outcome.node] if outcome.store else None
        return outcome

    def _nodes_by_architecture(self) -> dict[str, list[Node]]:
        """Those that take pods. A user who may not list nodes gets one group with none."""
        groups: dict[str, list[Node]] = {}
        with suppress(KubectlError):
            nodes = [
                read(node, Node)
                for node in listed(self._kubectl.get("nodes", "--selector=kubernetes.io/os=linux"), "items")
            ]
            only = self._nodes_in_use() if self._single_node else set()
            for node in sorted(nodes, key=lambda node: (len(node.spec.taints), node.metadata.name)):
                is_away = any(taint.key.startswith(("node.kubernetes.io/", "node-role.")) for taint in node.spec.taints)
                if not (is_away or node.spec.unschedulable) and (not only or node.metadata.name in only):
                    groups.setdefault(node.metadata.labels.get(_ARCHITECTURE, ""), []).append(node)
        return dict(list(groups.items())[: 1 if self._single_node else None]) or {_ANY: []}

    def _nodes_in_use(self) -> set[str]:
        pods = self._kubectl.get("pods", f"--selector={names.CACHE}={self._cache.metadata.name},!{names.NOT_INJECTED}")
        return {read(pod, PodObject).spec.node_name for pod in listed(pods, "items")} - {""}

    def _store(self, outcomes: list[Outcome]) -> Iterator[Check]:
        writer, readers = (
            self._writer,
            [outcome for outcome in outcomes if outcome.store and outcome is not self._writer],
        )
        if self._cache.only_reads:
            yield skipped("store: write", "this CompileCache only reads")
        elif writer and writer.store:
            yield _check("store: write", writer.store, writer.node, "saved a file")
        else:
            yield skipped("store: write", "the agent did not run")
        if writer and writer.store and writer.store.status == "error":
            yield skipped("store: read", "nothing was written")
        elif not readers:
            yield skipped("store: read", "the agent ran on no second node")
        else:
            done = "listed the store" if self._cache.only_reads else "loaded it"
            yield from (_check("store: read", reader.store, reader.node, done) for reader in readers if reader.store)

    def _clean_up(self) -> Check:
        left, writer = [], self._writer
        if (nodes := self._may_have_written_on) is not None:
            removal = self._pods.run(
                "remove", _by_name("In", [writer.node]) if writer and not nodes else _placement(nodes)
            )
            # Where nothing could be written, nothing can be removed.
            has_written = not (writer and writer.store and writer.store.status == "error")
            if has_written and (cause := _failure(removal)):
                left.append(f"the folder {self._pods.name} is left in the store: {cause}")
        try:
            self._pods.remove()
        except KubectlError as error:
            left.append(f"pods with the label {names.CACHE}={self._pods.name} are left: {error}")
        if left:
            return failed("clean-up", "; ".join(left), "Delete that by hand. Savers need the right to delete, too.")
        return passed("clean-up", "our pods and our file are gone")


def _placement(nodes: list[Node], avoided: str = "") -> Object:
    """On any of these nodes that has no more taints than the first. With none, anywhere but on `avoided`."""
    if not nodes:
        return _by_name("NotIn", [avoided]) if avoided else {"nodeSelector": {"kubernetes.io/os": "linux"}}
    tolerations = [{"key": taint.key, "operator": "Exists", "effect": taint.effect} for taint in nodes[0].spec.taints]
    return _by_name("In", [node.metadata.name for node in nodes[:100]]) | {"tolerations": tolerations}


def _by_name(operator: str, nodes: list[str]) -> Object:
    terms = [{"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]} for node in nodes]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def _failure(outcome: Outcome) -> str:
    if outcome.store:
        return outcome.store.message if outcome.store.reason else ""
    return outcome.problem.message if outcome.problem else "the agent left no result"


def _agent(architecture: str, outcomes: list[Outcome]) -> Check:
    for outcome in outcomes:
        if problem := outcome.problem:
            where = f"{architecture}, on {outcome.node}" if outcome.node else architecture
            return failed("agent", f"{where}: {problem.message}", _REMEDIES.get(problem.reason, _NOT_STARTED))
    note = " (you may not list nodes, so their architectures are not known)" if architecture == _ANY else ""
    return passed("agent", f"it runs on {architecture}{note}")


def _reports(outcomes: list[Outcome]) -> Check:
    checks = [_check("reports", o.report, o.node, "reached the operator") for o in outcomes if o.report]
    worst = max(checks, key=lambda check: check.status == "failed", default=None)
    return worst or skipped("reports", "the agent did not run")


def _check(name: str, result: Result, node: str, done: str) -> Check:
    if result.reason:
        return failed(name, f"on {node}: {result.reason}: {result.message}", _REMEDIES.get(result.reason, ""))
    return passed(name, f"a pod on {node} {done}")
