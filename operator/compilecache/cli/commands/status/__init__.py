"""status: what the caches are worth, and where there is none yet."""

import gc
import json
from argparse import Namespace

import msgspec

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, Filter
from compilecache.cli.commands.status.figures import CacheFigures, Total, Uncached, lacks_a_cache, total_of, uncached
from compilecache.cli.output import table
from compilecache.kube import resources
from compilecache.support.objects import Object
from compilecache.support.quantities import counted, format_duration, format_size


def status(options: Namespace) -> int:
    def find(resource: resources.Resource, where: Filter = bool) -> list[Object]:
        found = cluster.find_everywhere if options.all_namespaces else cluster.find
        return found(resource, where=where)

    gc.enable()  # A cluster may have any number of pods.
    cluster = Cluster(options.namespace, options.context)
    caches = [CacheFigures.of(CompileCache.parse(found)) for found in find(resources.CACHES)]
    total, workloads = total_of(caches), uncached(find(resources.PODS, lacks_a_cache))
    if options.json:
        print(json.dumps(msgspec.to_builtins({"caches": caches, "total": total, "uncached": workloads}), indent=2))
        return 0
    if caches:
        _show_caches(caches, total)
    else:
        print(f"There is no CompileCache in {'any namespace' if options.all_namespaces else cluster.namespace}.")
    if workloads:
        _show_uncached(workloads)
    return 0


def _show_caches(caches: list[CacheFigures], total: Total) -> None:
    rows = (
        (
            cache.namespace,
            cache.name,
            cache.ready,
            "-" if cache.hit_rate is None else f"{cache.hit_rate:.0%} of {cache.pods}",
            "-" if cache.bytes is None else format_size(cache.bytes),
            _time_saved(cache),
            cache.problem,
        )
        for cache in caches
    )
    table(("NAMESPACE", "NAME", "READY", "HIT RATE", "SIZE", "TIME SAVED", "PROBLEM"), rows)
    hours = f"{total.accelerator_hours_saved:,.1f} accelerator-hours"
    print(f"\n{counted(len(caches), 'cache')}, {format_size(total.bytes)}. Saved: {_time_saved(total)}, {hours}.")
    if total.estimated_seconds:
        print(f"~ {format_duration(total.estimated_seconds)} of that is an estimate, for pods without a probe.")


def _time_saved(figures: CacheFigures | Total) -> str:
    return ("~" if figures.estimated_seconds else "") + format_duration(figures.seconds_saved)


def _show_uncached(workloads: list[Uncached]) -> None:
    print("\nAccelerator workloads without a cache, the longest start first:")
    rows = (
        (
            workload.namespace,
            workload.name,
            workload.pods,
            f"{workload.accelerators:g}",
            "-" if workload.start_seconds is None else format_duration(workload.start_seconds),
            workload.reason,
        )
        for workload in workloads
    )
    table(("NAMESPACE", "WORKLOAD", "PODS", "ACCELERATORS", "START", "WHY"), rows)
    print(f"\nTo cache a namespace's new pods: kubectl label namespace NAME {names.ENABLED}=true")
