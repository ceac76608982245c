"""The checks that take real pods: the agent on each architecture, the store from two nodes, and the operator."""

from collections.abc import Iterator

from compilecache.api.status import Reason
from compilecache.cli.cluster.access import CLAIM_AWAITS_A_MODEL
from compilecache.cli.commands.doctor.checks import Check, failed, passed, skipped
from compilecache.cli.commands.doctor.node_probes import UNKNOWN_ARCHITECTURE, NodeProbes
from compilecache.cli.commands.doctor.pods import ProbeResult
from compilecache.cli.output import say
from compilecache.protocol.outcomes import Result
from compilecache.protocol.remedies import REMEDIES

_REMEDIES = REMEDIES | {
    Reason.AGENT_FAILING: "Build for it, as with `make images PLATFORMS=linux/amd64,linux/arm64`. Check spec.agent.",
}
_NOT_STARTED = "Mend what that names, or raise --wait if it only takes longer."


def node_checks(probes: NodeProbes, only_reads: bool) -> Iterator[Check]:
    try:
        probes.run()
    finally:
        for cause in (left := probes.clean_up()):
            say(cause)  # Also if we were interrupted.
    for architecture in dict(probes.outcomes):
        yield _agent(architecture, [outcome for other, outcome in probes.outcomes if other == architecture])
    yield from _store(probes, only_reads)
    yield _reports([outcome for _, outcome in probes.outcomes])
    if left:
        yield failed("clean-up", "; ".join(left), "Delete that by hand. Savers need the right to delete, too.")
    else:
        yield passed("clean-up", "our pods and our file are gone")


def _store(probes: NodeProbes, only_reads: bool) -> Iterator[Check]:
    if probes.avoids_the_claim:
        yield skipped("store", CLAIM_AWAITS_A_MODEL)
        return
    written = probes.writer and probes.writer.store
    if probes.writer and written:
        yield _check("store: write", written, probes.writer.node, "saved a file")
    else:
        yield skipped("store: write", "this CompileCache only reads" if only_reads else "the agent did not run")
    if written and written.status == "error":
        yield skipped("store: read", "nothing was written")
    elif not probes.readers:
        yield skipped("store: read", "the agent ran on no second node")
    else:
        done = "listed the store" if only_reads else "loaded it"
        yield from (_check("store: read", reader.store, reader.node, done) for reader in probes.readers if reader.store)


def _agent(architecture: str, outcomes: list[ProbeResult]) -> Check:
    for outcome in outcomes:
        if problem := outcome.problem:
            where = f"{architecture}, on {outcome.node}" if outcome.node else architecture
            return failed("agent", f"{where}: {problem.message}", _REMEDIES.get(problem.reason, _NOT_STARTED))
    note = (
        " (you may not list nodes, so their architectures are not known)"
        if architecture == UNKNOWN_ARCHITECTURE
        else ""
    )
    return passed("agent", f"it runs on {architecture}{note}")


def _reports(outcomes: list[ProbeResult]) -> Check:
    checks = [_check("reports", o.report, o.node, "reached the operator") for o in outcomes if o.report]
    worst = max(checks, key=lambda check: check.status == "failed", default=None)
    return worst or skipped("reports", "the agent did not run")


def _check(name: str, result: Result, node: str, done: str) -> Check:
    if result.reason:
        return failed(name, f"on {node}: {result.reason}: {result.message}", _REMEDIES.get(result.reason, ""))
    return passed(name, f"a pod on {node} {done}")
