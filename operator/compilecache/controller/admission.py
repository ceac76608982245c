"""Gathers what injection needs to know, and answers for it: whatever goes wrong, the object is admitted."""

import asyncio
import time

from msgspec import structs

from compilecache.api.resource import CompileCache
from compilecache.api.status import Pause, Problem
from compilecache.controller import kube, metrics, stuck
from compilecache.controller.cluster import Cluster
from compilecache.controller.kube import ApiError, Kube
from compilecache.injection.claims import claim_problem
from compilecache.injection.containers import Installation, config_of
from compilecache.injection.inject import Admission, Surroundings, inject, wanted_cache
from compilecache.support.objects import Object, dig, seconds, timestamp

_CacheAndClaim = tuple[CompileCache | None, Object | None]

# One `kubectl apply` may create the workload first, and a template's claim comes a moment after its CompileCache.
_PAUSES = (0.1, 0.2, 0.4, 0.8)
_LOOKUP_TIMEOUT = 3.5  # Within the webhook's own, so that the user gets a warning.


async def admit_pod(cluster: Cluster, installation: Installation, pod: Object, dry_run: bool) -> Admission:
    name, again = wanted_cache(pod), bool(config_of(pod))
    surroundings = Surroundings(None)
    if name and not again:
        async with asyncio.timeout(_LOOKUP_TIMEOUT):
            surroundings = await _surroundings(cluster, pod["metadata"]["namespace"], name, dry_run)
    admission = inject(pod, surroundings, installation)
    if name and not again:
        metrics.ADMISSIONS.labels(admission.declined.reason if admission.declined else "Injected").inc()
    return admission


async def _surroundings(cluster: Cluster, namespace: str, name: str, dry_run: bool) -> Surroundings:
    cache, claim = _watched_if_usable(cluster, namespace, name) or await _fetched(cluster.kube, namespace, name)
    if not cache or cache.spec.mode == "Disabled":
        return Surroundings(cache)
    problem, _ = await cluster.judge_claim(cache, claim)
    if not problem and (pause := cache.status.paused) and (dry_run or not await _wins_the_trial(cluster, cache, pause)):
        problem = Problem(pause.reason, f"injection is paused, because {pause.message.partition('. ')[0]}")
    return Surroundings(
        cache,
        problem,
        cluster.limit_ranges.within(namespace),
        cluster.quotas.within(namespace),
        lambda scope: cluster.history.scope(namespace, name, scope).wants_cold_start(),
    )


def _watched_if_usable(cluster: Cluster, namespace: str, name: str) -> _CacheAndClaim | None:
    """A watch can trail the status that says Ready, and a pod that is refused on its word stays uncached for good."""
    cache = cluster.caches.get(namespace, name)
    if not cache or cache.spec.mode == "Disabled" or cache.status.paused:
        return None
    claim = cluster.claims.get(namespace, cache.claim_name)
    unbound = cache.claim_name and dig(claim, "status", "phase") != "Bound"
    return None if unbound or claim_problem(cache, claim, binds_on_use=False, now=time.time()) else (cache, claim)


async def _fetched(api: Kube, namespace: str, name: str) -> _CacheAndClaim:
    if not (body := await _patiently(api, kube.CACHES.path(namespace, name))):
        return None, None
    cache = CompileCache.parse(body)
    if cache.spec.mode == "Disabled" or not cache.claim_name:
        return cache, None
    return cache, await _patiently(api, kube.CLAIMS.path(namespace, cache.claim_name))


async def _wins_the_trial(cluster: Cluster, cache: CompileCache, pause: Pause) -> bool:
    """Of all the pods that all replicas see, the one whose write goes through."""
    if not pause.next_trial_time or time.time() < seconds(pause.next_trial_time):
        return False
    later = structs.replace(pause, next_trial_time=timestamp(time.time() + stuck.TRIAL_INTERVAL))
    try:
        await cluster.kube.write_status(cache, structs.replace(cache.status, paused=later))
    except ApiError:
        return False
    return True


async def _patiently(api: Kube, path: str) -> Object | None:
    for pause in _PAUSES:
        if found := await api.get(path):
            return found
        await asyncio.sleep(pause)
    return await api.get(path)
