"""Prometheus metrics. The leader of the moment counts loads and saves, so queries sum over replicas."""

from collections.abc import Callable, Iterable

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from compilecache.api.resource import CompileCache
from compilecache.protocol.outcomes import Result

_CACHE = ["namespace", "cache"]
_TRANSFER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

LOADS = Counter("compilecache_loads", "Loads, by result", [*_CACHE, "result", "reason"])
SAVES = Counter("compilecache_saves", "Saves, by result", [*_CACHE, "result", "reason"])
BYTES = Counter("compilecache_transferred_bytes", "Unpacked bytes that were loaded or saved", [*_CACHE, "operation"])
DURATION = Histogram(
    "compilecache_transfer_seconds", "Time taken by loads and saves", [*_CACHE, "operation"], buckets=_TRANSFER_BUCKETS
)
STARTUP = Histogram(
    "compilecache_startup_seconds",
    "A pod's time to Ready, by how it started",
    [*_CACHE, "start"],
    buckets=(2, 5, 10, 20, 40, 60, 120, 240, 480, 900, 1800, 3600),
)
SECONDS_SAVED = Counter("compilecache_saved_seconds", "How much sooner warm pods were Ready than cold ones", _CACHE)
ACCELERATOR_SECONDS_SAVED = Counter(
    "compilecache_saved_accelerator_seconds", "The same, times their accelerators", _CACHE
)
HEALINGS = Counter("compilecache_healings", "Steps of self-healing", [*_CACHE, "step"])
ADMISSIONS = Counter("compilecache_admissions", "Pods that the webhook saw, by outcome", ["outcome"])
ADMISSION_SECONDS = Histogram(
    "compilecache_webhook_seconds",
    "Time taken to answer the API server",
    ["webhook"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 5),
)
REPORTS = Counter("compilecache_reports", "Reports from sidecars, by HTTP status", ["code"])
CERTIFICATE_EXPIRY = Gauge("compilecache_certificate_expiry_timestamp_seconds", "When the served certificate expires")
LEADER = Gauge("compilecache_leader", "1 on the replica that leads")


def count_transfer(labels: tuple[str, str], operation: str, result: Result) -> None:
    (LOADS if operation == "load" else SAVES).labels(*labels, result.status, result.reason).inc()
    BYTES.labels(*labels, operation).inc(result.bytes)
    DURATION.labels(*labels, operation).observe(result.seconds)


def count_time_saved(labels: tuple[str, str], seconds: float, accelerators: float) -> None:
    SECONDS_SAVED.labels(*labels).inc(seconds)
    ACCELERATOR_SECONDS_SAVED.labels(*labels).inc(seconds * accelerators)


def cache_changed(old: CompileCache | None, new: CompileCache | None) -> None:
    if new and not old:  # increase() misses the first step of a series that appears already at one.
        for counter, result in ((LOADS, "loaded"), (LOADS, "miss"), (SAVES, "saved")):
            counter.labels(*new.ref, result, "")
        count_time_saved(new.ref, 0, 0)
    elif old and not new:
        for metric in (LOADS, SAVES, BYTES, DURATION, STARTUP, SECONDS_SAVED, ACCELERATOR_SECONDS_SAVED, HEALINGS):
            metric.remove_by_labels({"namespace": old.metadata.namespace, "cache": old.metadata.name})


class StatusCollector(Collector):
    """Exports each CompileCache's status. Every replica does so alike, so queries take the maximum."""

    def __init__(self, caches: Callable[[], list[CompileCache]]) -> None:
        self._caches = caches

    def collect(self) -> Iterable[GaugeMetricFamily]:
        pods = GaugeMetricFamily("compilecache_pods", "Pods, by how they started", labels=[*_CACHE, "state"])
        size = GaugeMetricFamily("compilecache_store_bytes", "The size of the store", labels=_CACHE)
        holds = GaugeMetricFamily("compilecache_condition", "1 if it holds", labels=[*_CACHE, "condition", "reason"])
        for cache in self._caches():
            labels, status = list(cache.ref), cache.status
            for state in ("warm", "cold", "load_failed", "not_injected"):
                pods.add_metric([*labels, state], getattr(status.pods, state))
            if status.store:
                size.add_metric(labels, status.store.bytes)
            for condition in status.conditions:
                holds.add_metric([*labels, condition.type, condition.reason], condition.status == "True")
        return pods, size, holds
