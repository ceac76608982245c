"""warm: compiles ahead of a rollout, in pods with the keys that the real ones will have."""

import gc
import json
import time
from argparse import Namespace
from collections.abc import Iterator

import msgspec
from msgspec import structs

from compilecache.api import names
from compilecache.cli.cluster.access import Cluster, ClusterError, unwind_on_signals
from compilecache.cli.commands.warm import custom_kinds
from compilecache.cli.commands.warm.attempt import Attempt
from compilecache.cli.commands.warm.outcome import CannotWarmError, WarmUpError, WarmUpResult
from compilecache.cli.commands.warm.plan import wants_a_cache
from compilecache.cli.manifests.reading import Manifest, read_manifests
from compilecache.cli.manifests.templates import in_its_namespace, namespace_label_in
from compilecache.cli.output import say
from compilecache.injection.namespaces import EVERY_POD, label_of
from compilecache.support.objects import dig
from compilecache.support.text import printable
from compilecache.support.values import InputError


def warm(options: Namespace) -> int:
    gc.enable()  # It may run for hours.
    unwind_on_signals()
    manifests = [found for path in options.file for found in read_manifests(path)]
    workloads = list(filter(_wants_a_cache, (_in_its_namespace(found, manifests, options) for found in manifests)))
    if not workloads:
        raise InputError(f"the input holds no workload with the annotation {names.CACHE}, or in a labelled namespace")
    outcomes = []
    for outcome in _outcomes(workloads, manifests, options):
        outcomes.append(outcome)
        if not options.json:
            _show(outcome)
    if options.json:
        print(json.dumps({"warm_ups": msgspec.to_builtins(outcomes)}, indent=2))
    return int(any(outcome.status in ("refused", "failed") for outcome in outcomes))


def _in_its_namespace(found: Manifest, manifests: list[Manifest], options: Namespace) -> Manifest:
    with found.must_be_valid():
        if in_its_namespace(found.body, EVERY_POD) == in_its_namespace(found.body, "false"):
            return found  # No label would change it, so its namespace need not be read.
        namespace = dig(found.body, "metadata", "namespace") or options.namespace
        if (label := namespace_label_in(manifests, namespace)) is None:
            label = _live_label(namespace, options.context)
        return structs.replace(found, body=in_its_namespace(found.body, label))


def _live_label(namespace: str | None, context: str | None) -> str:
    try:
        return label_of(Cluster(namespace, context).own_namespace())
    except ClusterError as error:
        say(f"only annotated workloads are warmed, since their namespace's label cannot be read: {error}")
        return ""


def _wants_a_cache(manifest: Manifest) -> bool:
    with manifest.must_be_valid():
        return wants_a_cache(manifest.body) or custom_kinds.wants_a_cache(manifest.body)


def _outcomes(workloads: list[Manifest], manifests: list[Manifest], options: Namespace) -> Iterator[WarmUpResult]:
    """Warms the workloads one after another, so that one spare accelerator will do."""
    for workload in workloads:
        for selector in options.node_selector or [{}]:
            started = time.monotonic()
            try:
                outcome = _warm(workload, manifests, selector, options)
            except (WarmUpError, ClusterError, InputError) as error:
                log = error.log.splitlines() if isinstance(error, WarmUpError) else []
                outcome = WarmUpResult(
                    "refused" if isinstance(error, CannotWarmError) else "failed", str(error), log=log
                )
            seconds = round(time.monotonic() - started, 1)
            yield structs.replace(outcome, workload=workload.title, node_selector=selector, seconds=seconds)


def _warm(workload: Manifest, manifests: list[Manifest], selector: dict[str, str], options: Namespace) -> WarmUpResult:
    def show(text: str) -> None:
        say(f"{_title(workload.title, selector)}: {text}")

    namespace = dig(workload.body, "metadata", "namespace") or options.namespace
    if options.namespace not in (None, namespace):
        raise CannotWarmError(f"it is for the namespace {namespace}, and not for {options.namespace}")
    attempt = Attempt(Cluster(namespace, options.context), workload, manifests, selector, options, show)
    return attempt.with_a_copy() if custom_kinds.is_custom(workload.body) else attempt.with_a_job()


def _title(workload: str, selector: dict[str, str]) -> str:
    return f"{workload} on {','.join(map('='.join, selector.items()))}" if selector else workload


def _show(outcome: WarmUpResult) -> None:
    title = _title(outcome.workload, outcome.node_selector)
    print(printable(f"{title}: {outcome.status}: {outcome.message} ({outcome.seconds:.0f}s)", 2000), flush=True)
    for line in outcome.log:
        print(f"  | {printable(line, 2000)}", flush=True)
