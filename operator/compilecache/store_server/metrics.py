"""The store's metrics, in a registry of their own, so that they do not pass for the operator's."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter("compilecache_builtin_requests", "By HTTP method and status", ["method", "code"], registry=REGISTRY)
BYTES = Counter("compilecache_builtin_transferred_bytes", "Bytes read or written", ["operation"], registry=REGISTRY)
DROPPED_KEYS = Counter(
    "compilecache_builtin_dropped_keys", "Keys that a full disk dropped", ["namespace"], registry=REGISTRY
)
CAPACITY = Gauge("compilecache_builtin_capacity_bytes", "What all namespaces together may use", registry=REGISTRY)


class UseCollector(Collector):
    def __init__(self, used: Callable[[], Mapping[str, int]]) -> None:
        self._used = used

    def collect(self) -> Iterable[GaugeMetricFamily]:
        family = GaugeMetricFamily("compilecache_builtin_used_bytes", "What a namespace uses", labels=["namespace"])
        for namespace, size in list(self._used().items()):
            family.add_metric([namespace], size)
        return [family]
