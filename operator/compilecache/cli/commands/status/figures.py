"""What `status` shows. These are also its JSON."""

import time
from collections import defaultdict

from msgspec import Struct

from compilecache.api import names
from compilecache.api.resource import CompileCache, cache_name, has_opted_out
from compilecache.injection.model import has_probe
from compilecache.injection.namespaces import asks_for_an_accelerator
from compilecache.injection.summary import without_cache
from compilecache.injection.workloads import workload_of
from compilecache.keys.container import accelerator_count, accelerators
from compilecache.kube.kinds import Metadata, PodStatus
from compilecache.support.objects import Object, listed, mapped, named, seconds


class CacheFigures(Struct, frozen=True):
    namespace: str
    name: str
    ready: str
    problem: str
    pods: int  # Those that exist now, and whose start is known.
    hit_rate: float | None  # The share of them that found their own key, and did not compile it again.
    bytes: int | None
    seconds_saved: int
    estimated_seconds: int
    accelerator_seconds_saved: int

    @classmethod
    def of(cls, cache: CompileCache) -> "CacheFigures":
        pods, startup, store = cache.status.pods, cache.status.startup, cache.status.store
        conditions = {condition.type: condition for condition in cache.status.conditions}
        ready, degraded = conditions.get("Ready"), conditions.get("Degraded")
        started = pods.warm + pods.cold + pods.load_failed + pods.not_injected
        return cls(
            *cache.ref,
            ready=ready.status if ready else "Unknown",
            problem=degraded.reason if degraded and degraded.status == "True" else "",
            pods=started,
            hit_rate=max(0, pods.warm - pods.inherited - pods.recompiled) / started if started else None,
            bytes=store.bytes if store else None,
            seconds_saved=startup.seconds_saved,
            estimated_seconds=startup.estimated_seconds,
            accelerator_seconds_saved=startup.accelerator_seconds_saved,
        )


class Total(Struct, frozen=True):
    bytes: int
    seconds_saved: int
    estimated_seconds: int
    accelerator_hours_saved: float


class Uncached(Struct, frozen=True):
    namespace: str
    name: str
    pods: int
    accelerators: float  # Of all its pods.
    start_seconds: float | None  # The longest time to Ready among them. Unknown without a probe, or after a restart.
    reason: str


def total_of(caches: list[CacheFigures]) -> Total:
    return Total(
        sum(cache.bytes or 0 for cache in caches),
        sum(cache.seconds_saved for cache in caches),
        sum(cache.estimated_seconds for cache in caches),
        round(sum(cache.accelerator_seconds_saved for cache in caches) / 3600, 2),
    )


def lacks_a_cache(pod: Object) -> bool:
    return asks_for_an_accelerator(pod) and not named(listed(pod, "spec", "initContainers"), names.LOADER)


def uncached(pods: list[Object]) -> list[Uncached]:
    """Returns the workloads of these pods, the longest start first."""
    by_workload: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        by_workload[pod["metadata"]["namespace"], workload_of(pod, time.time())].append(pod)
    workloads = (
        Uncached(
            *workload,
            pods=len(own),
            accelerators=sum(accelerator_count(container) for pod in own for container in pod["spec"]["containers"]),
            start_seconds=max((taken for pod in own if (taken := _time_to_ready(pod)) is not None), default=None),
            reason=_reason(Metadata.parse(own[-1]["metadata"])),
        )
        for workload, own in by_workload.items()
    )
    return sorted(workloads, key=lambda each: (-(each.start_seconds or 0), -each.accelerators, each.name))


def _time_to_ready(pod: Object) -> float | None:
    status, model = PodStatus.parse(mapped(pod, "status")), next(filter(accelerators, pod["spec"]["containers"]))
    ready, own = status.condition("ContainersReady", "True"), status.container(model["name"])
    if not (has_probe(pod, model) and ready and own.state.running) or own.restart_count:
        return None
    return max(0, seconds(ready.last_transition_time) - seconds(own.state.running.started_at))


def _reason(metadata: Metadata) -> str:
    if has_opted_out(metadata.annotations):
        return "OptedOut"
    return str(without_cache(metadata).not_injected) if cache_name(metadata.annotations) else "NotOptedIn"
