"""Gathers what injection needs to know, and answers for it: whatever goes wrong, the object is admitted."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from compilecache.api.resource import CompileCache
from compilecache.controller import kube, metrics
from compilecache.controller.cluster import Cluster
from compilecache.injection.containers import Installation, config_of
from compilecache.injection.inject import Admission, Surroundings, inject, wanted_cache
from compilecache.support.objects import Object, dig

log = logging.getLogger(__name__)

T = TypeVar("T")

# One `kubectl apply` may create the workload first, and a template's claim comes a moment after its CompileCache.
_PAUSES = (0.1, 0.2, 0.4, 0.8)
_LOOKUP_TIMEOUT = 3.5  # Within the webhook's own, so that the user gets a warning.


async def admit_pod(cluster: Cluster, installation: Installation, namespace: str, pod: Object) -> Admission:
    name, again = wanted_cache(pod), bool(config_of(pod))
    surroundings = Surroundings(None)
    if name and not again:
        async with asyncio.timeout(_LOOKUP_TIMEOUT):
            surroundings = await _surroundings(cluster, namespace, name)
    admission = inject(pod, surroundings, installation)
    if name and not again:
        metrics.ADMISSIONS.labels(admission.declined.reason if admission.declined else "Injected").inc()
    return admission


async def _surroundings(cluster: Cluster, namespace: str, name: str) -> Surroundings:
    async def fetch_cache() -> CompileCache | None:
        body = await cluster.kube.get(kube.CACHES.path(namespace, name))
        return CompileCache.parse(body) if body else None

    cache = cluster.caches.get(namespace, name) or await _patiently(fetch_cache)
    if not cache or cache.spec.mode == "Disabled":
        return Surroundings(cache)
    claim = cluster.claims.get(namespace, cache.claim_name)
    if dig(claim, "status", "phase") != "Bound":
        path = kube.CLAIMS.path(namespace, cache.claim_name)
        claim = await _patiently(lambda: cluster.kube.get(path))
    problem, _ = await cluster.judge_claim(cache, claim)
    return Surroundings(cache, problem, cluster.limit_ranges.within(namespace))


async def _patiently(fetch: Callable[[], Awaitable[T | None]]) -> T | None:
    for pause in _PAUSES:
        if found := await fetch():
            return found
        await asyncio.sleep(pause)
    return await fetch()
