"""doctor: whether the cache will work here, before an expensive pod depends on it."""

import json
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing

import msgspec

from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, ClusterError, unwind_on_signals
from compilecache.cli.commands.doctor.admission import Admissions
from compilecache.cli.commands.doctor.checks import Check, failed, passed, skipped
from compilecache.cli.commands.doctor.node_probes import NodeProbes
from compilecache.cli.commands.doctor.nodes import node_checks
from compilecache.cli.commands.doctor.pods import ProbePods
from compilecache.cli.output import say
from compilecache.kube import resources
from compilecache.support.text import printable

_MARKS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}


def doctor(options: Namespace) -> int:
    unwind_on_signals()
    checks = []
    for cache, check in _all_checks(options):
        checks.append({"cache": cache} | msgspec.structs.asdict(check))
        if not options.json:
            _show(check)
    if options.json:
        print(json.dumps({"checks": checks}, indent=2))
    return int(any(check["status"] == "failed" for check in checks))


def _show(check: Check) -> None:
    print(f"{_MARKS[check.status]:9}{check.name:16}{printable(check.message, 2000)}", flush=True)
    if check.remedy:
        print(f"{'':25}{check.remedy}", flush=True)


def _all_checks(options: Namespace) -> Iterator[tuple[str, Check]]:
    try:
        cluster = Cluster(options.namespace, options.context)
        caches = list(map(CompileCache.parse, cluster.find(resources.CACHES)))
    except ClusterError as error:
        yield "", failed("cache", str(error), "Check the context and your rights, and that the chart is installed.")
        return
    if not (caches := [cache for cache in caches if options.cache in ("", None, cache.metadata.name)]):
        cause = f"this namespace has no CompileCache {options.cache or ''}".strip()
        yield options.cache or "", failed("cache", cause, "Apply one first, or name its namespace with -n.")
    for cache in caches:
        with closing(_checks(cluster, cache, options)) as checks:
            yield from ((cache.metadata.name, check) for check in checks)


def _checks(cluster: Cluster, cache: CompileCache, options: Namespace) -> Generator[Check, None, None]:
    name = f"{cache.metadata.namespace}/{cache.metadata.name}"
    if not cache.status.agent_image:
        remedy = "Check that the operator runs, is as new as this command, and has this namespace in its `namespaces`."
        yield failed("cache", f"no operator has written the status of {name}", remedy)
        return
    yield passed("cache", f"the operator serves {name}")
    admissions = Admissions(cluster, cache, options.service_account, dict(options.label))
    yield from admissions.checks()
    if not admissions.admitted:
        yield from (skipped(name, "it needs an injected pod") for name in ("agent", "store", "reports"))
        return
    say("starting pods, which may take a minute")
    pods = ProbePods(cluster, *admissions.admitted, options.wait)
    yield from node_checks(NodeProbes(cluster, cache, pods), cache.only_reads)
