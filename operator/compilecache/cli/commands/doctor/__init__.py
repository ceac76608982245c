"""doctor: whether the cache will work here, before an expensive pod depends on it."""

import json
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing

import msgspec

from compilecache.api.resource import CompileCache, Ref
from compilecache.cli.cluster.access import Cluster, ClusterError, unwind_on_signals
from compilecache.cli.cluster.from_defaults import NO_IMAGE, once_served, request_for
from compilecache.cli.cluster.temporary_job import temporary_owner
from compilecache.cli.commands.doctor.admission import NAME, Admissions
from compilecache.cli.commands.doctor.checks import Check, failed, passed, skipped
from compilecache.cli.commands.doctor.node_probes import NodeProbes
from compilecache.cli.commands.doctor.nodes import node_checks
from compilecache.cli.commands.doctor.pods import ProbePods
from compilecache.cli.output import say
from compilecache.kube import resources
from compilecache.support.text import printable

_MARKS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
_NEED_A_POD = ("agent", "store", "reports")


def doctor(options: Namespace) -> int:
    unwind_on_signals()
    checks = []
    for (namespace, cache), check in _all_checks(options):
        checks.append({"namespace": namespace, "cache": cache} | msgspec.structs.asdict(check))
        if not options.json:
            _show(check)
    if options.json:
        print(json.dumps({"checks": checks}, indent=2))
    return int(any(check["status"] == "failed" for check in checks))


def _show(check: Check) -> None:
    print(f"{_MARKS[check.status]:9}{check.name:16}{printable(check.message, 2000)}", flush=True)
    if check.remedy:
        print(f"{'':25}{check.remedy}", flush=True)


def _all_checks(options: Namespace) -> Iterator[tuple[Ref, Check]]:
    try:
        cluster = Cluster(options.namespace, options.context)
        found = cluster.find_everywhere(resources.CACHES) if options.all_namespaces else cluster.find(resources.CACHES)
    except ClusterError as error:
        remedy = "Check the context and your rights, and that the chart is installed."
        yield ("", ""), failed("cache", str(error), remedy)
        return
    caches = [cache for cache in map(CompileCache.parse, found) if options.cache in ("", None, cache.metadata.name)]
    if options.cache and not caches:
        cause = "no namespace has a" if options.all_namespaces else "this namespace has no"
        remedy = "Apply it first, or name its namespace with -n."
        yield (cluster.namespace, options.cache), failed("cache", f"{cause} CompileCache {options.cache}", remedy)
    elif not caches:
        with closing(_of_the_install(cluster, options)) as checks:
            yield from (((cluster.namespace, ""), check) for check in checks)
    for cache in caches:
        with closing(_checks(Cluster(cache.metadata.namespace, options.context), cache, options)) as checks:
            yield from ((cache.ref, check) for check in checks)


def _of_the_install(cluster: Cluster, options: Namespace) -> Generator[Check, None, None]:
    """Checks with a temporary CompileCache, like the one that a first annotated pod would get."""
    labels = dict(options.label)
    admissions = Admissions(cluster, NAME, NO_IMAGE, options.service_account, labels)
    so_far = list(admissions.checks())
    if admissions.has_no_cache:
        yield so_far[0]
        why = "the chart makes no CompileCache here; apply one, and run this again"
        yield from (skipped(name, why) for name in ("policies", *_NEED_A_POD))
        return
    if not admissions.admitted:
        yield from so_far
        yield from (skipped(name, "it needs an injected pod") for name in _NEED_A_POD)
        return
    try:
        with temporary_owner(cluster, admissions.admitted[0]["spec"], outlives_us_by=120) as owner:
            with request_for(cluster, NAME, labels, options.service_account):
                cache = once_served(cluster, NAME)
                owner.adopt(resources.CACHES, NAME)
            yield from _checks(cluster, cache, options)
    except ClusterError as error:
        yield failed("cache", f"cannot try a temporary CompileCache: {error}", "Apply one, and run this again.")


def _checks(cluster: Cluster, cache: CompileCache, options: Namespace) -> Generator[Check, None, None]:
    name = f"{cache.metadata.namespace}/{cache.metadata.name}"
    if not cache.status.agent_image:
        remedy = "Check that the operator runs, is as new as this command, and has this namespace in its `namespaces`."
        yield failed("cache", f"no operator has written the status of {name}", remedy)
        return
    yield passed("cache", f"the operator serves {name}")
    admissions = Admissions(
        cluster, cache.metadata.name, cache.status.agent_image, options.service_account, dict(options.label)
    )
    yield from admissions.checks()
    if not admissions.admitted:
        yield from (skipped(name, "it needs an injected pod") for name in _NEED_A_POD)
        return
    say("starting pods, which may take a minute")
    pods = ProbePods(cluster, *admissions.admitted, options.wait)
    yield from node_checks(NodeProbes(cluster, cache, pods), cache.only_reads)
