"""warm: compiles ahead of a rollout, in pods with the keys that the real ones will have."""

import gc
import json
import time
from argparse import Namespace
from collections.abc import Iterator

import msgspec
from msgspec import structs

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, ClusterError, unwind_on_signals
from compilecache.cli.cluster.temporary_job import TemporaryJob
from compilecache.cli.commands.warm import checks
from compilecache.cli.commands.warm.outcome import CannotWarmError, NotStartedError, WarmUpError, WarmUpResult
from compilecache.cli.commands.warm.plan import plan, template_of, wants_a_cache
from compilecache.cli.commands.warm.warm_up import WarmUp
from compilecache.cli.manifests.reading import Manifest, of_kind, read_manifests
from compilecache.cli.output import say
from compilecache.injection.copies import name_of
from compilecache.injection.inject import wanted_cache
from compilecache.kube import resources
from compilecache.support.objects import Object, dig
from compilecache.support.quantities import counted
from compilecache.support.text import printable
from compilecache.support.values import InputError


def warm(options: Namespace) -> int:
    gc.enable()  # It may run for hours.
    unwind_on_signals()
    manifests = [found for path in options.file for found in read_manifests(path)]
    workloads = [found for found in manifests if _wants_a_cache(found)]
    if not workloads:
        raise InputError(f"the input holds no workload with the annotation {names.CACHE}")
    outcomes = []
    for outcome in _outcomes(workloads, manifests, options):
        outcomes.append(outcome)
        if not options.json:
            _show(outcome)
    if options.json:
        print(json.dumps({"warm_ups": msgspec.to_builtins(outcomes)}, indent=2))
    return int(any(outcome.status in ("refused", "failed") for outcome in outcomes))


def _wants_a_cache(manifest: Manifest) -> bool:
    with manifest.must_be_valid():
        return wants_a_cache(manifest.body)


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
    namespace = dig(workload.body, "metadata", "namespace") or options.namespace
    if options.namespace not in (None, namespace):
        raise CannotWarmError(f"it is for the namespace {namespace}, and not for {options.namespace}")
    cluster = Cluster(namespace, options.context)
    with workload.must_be_valid():
        name = wanted_cache(template_of(workload.body)) or ""
    live, coming = cluster.cache(name) if name else None, of_kind(manifests, names.KIND, namespace, name)
    checks.check_cache(live, coming[-1].parse(CompileCache) if coming else None)
    services = cluster.find(resources.SERVICES) + [each.body for each in of_kind(manifests, "Service", namespace)]
    with workload.must_be_valid():
        planned = plan(workload.body, services, selector, dict(options.label), live.spec.key.rank_label if live else "")
    pod, config = checks.admitted(cluster, planned)
    config_maps = of_kind(manifests, "ConfigMap", namespace)
    checks.check_config_maps(cluster, pod, config, config_maps)
    if live and planned.size == 1 and not options.exec and (key := checks.key_in_use(cluster, live, pod, config)):
        return WarmUpResult("warm", f"key {key} is warm already, and in use", keys=[key])
    if options.dry_run:
        return WarmUpResult("planned", f"would run {counted(planned.size, 'pod')}")

    def show(text: str) -> None:
        say(f"{_title(workload.title, selector)}: {text}")

    def attempt() -> WarmUpResult:
        with TemporaryJob(cluster, planned.job, options.orphan_timeout) as job:
            if planned.peers:
                cluster.create(resources.SERVICES, _owned_by(job, planned.peers))
            warm_up = WarmUp(cluster, job, planned, config, options.timeout, show)
            result = warm_up.run(options.exec)
        if live and not config.observed.is_in_the_spec:
            checks.check_the_real_pods(cluster, live, pod, warm_up.observed)
        return structs.replace(
            result, message="; ".join([result.message, *checks.assumptions(pod, config, config_maps)])
        )

    try:
        return attempt()
    except NotStartedError as error:  # The kubelet would try a real pod's container again.
        show(f"{error}; trying once more")
        return attempt()


def _owned_by(job: TemporaryJob, service: Object) -> Object:
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.uid, "blockOwnerDeletion": True}
    return service | {"metadata": {"name": name_of(service), "ownerReferences": [owner]}}


def _title(workload: str, selector: dict[str, str]) -> str:
    return f"{workload} on {','.join(map('='.join, selector.items()))}" if selector else workload


def _show(outcome: WarmUpResult) -> None:
    title = _title(outcome.workload, outcome.node_selector)
    print(printable(f"{title}: {outcome.status}: {outcome.message} ({outcome.seconds:.0f}s)", 2000), flush=True)
    for line in outcome.log:
        print(f"  | {printable(line, 2000)}", flush=True)
