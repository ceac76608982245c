"""The one place that writes status, and that creates claims from templates."""

import asyncio
import logging
import time

import msgspec

from compilecache.api import names
from compilecache.api.resource import CompileCache, without_nulls
from compilecache.api.status import Problem, Reason
from compilecache.controller import kube
from compilecache.controller.cluster import Cluster, Ref
from compilecache.controller.kube import ApiError
from compilecache.controller.status import News, derive

log = logging.getLogger(__name__)

_TICK = 0.1
_WRITE_INTERVAL = 1.0
_REVISIT_INTERVAL = 30.0  # A claim becomes overdue with no event to say so.
_AT_ONCE = 8


async def keep_status_current(cluster: Cluster) -> None:
    revisit_at = 0.0
    while True:
        await asyncio.sleep(_TICK)
        now = time.monotonic()
        if now >= revisit_at:
            revisit_at = now + _REVISIT_INTERVAL
            cluster.stale.update((c.metadata.namespace, c.metadata.name) for c in cluster.caches.everything())
        # The pause counts from any replica's write, and the resourceVersion refuses a second one at the same time.
        due = [ref for ref in cluster.stale if now - cluster.status_changed_at.get(ref, 0) >= _WRITE_INTERVAL]
        while due and cluster.synced:
            batch, due = due[:_AT_ONCE], due[_AT_ONCE:]
            await asyncio.gather(*(reconcile(cluster, ref) for ref in batch))


async def reconcile(cluster: Cluster, ref: Ref) -> None:
    if time.monotonic() - cluster.status_changed_at.get(ref, 0) < _WRITE_INTERVAL:
        return
    cluster.stale.discard(ref)
    news = cluster.news.pop(ref, News())
    if not (cache := cluster.caches.get(*ref)):
        return
    try:
        await _update(cluster, cache, news)
    except ApiError as error:
        if error.status not in (404, 409):
            log.warning("cannot update CompileCache %s/%s: %s", *ref, error)
        cluster.news[ref] = news.then(cluster.news.get(ref, News()))
        cluster.status_changed_at[ref] = time.monotonic()
        cluster.stale.add(ref)


async def _update(cluster: Cluster, cache: CompileCache, news: News) -> None:
    namespace, name = cache.metadata.namespace, cache.metadata.name
    refusal = await _provision(cluster, cache)
    facts = await cluster.facts(cache)
    facts.claim_problem = refusal or facts.claim_problem
    status = derive(cache, facts, news, time.time())
    if status != cache.status:
        body = {
            "apiVersion": f"{names.GROUP}/{names.VERSION}",
            "kind": names.KIND,
            "metadata": {"name": name, "resourceVersion": cache.metadata.resource_version},
            "status": without_nulls(msgspec.to_builtins(status)),
        }
        await cluster.kube.replace(kube.CACHES.path(namespace, name) + "/status", body)
        cluster.status_changed_at[namespace, name] = time.monotonic()


async def _provision(cluster: Cluster, cache: CompileCache) -> Problem | None:
    """The claim gets no owner, so that deleting a CompileCache never deletes a cache."""
    namespace, template = cache.metadata.namespace, cache.spec.storage.claim_template
    if template is None or cluster.claims.get(namespace, cache.claim_name):
        return None
    metadata = {"name": cache.claim_name, "labels": {names.CACHE: cache.metadata.name}}
    try:
        cluster.claims.observe(
            await cluster.kube.create(kube.CLAIMS.path(namespace), {"metadata": metadata, "spec": template})
        )
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        return Problem(Reason.CLAIM_NOT_FOUND, f"the claim could not be created from claimTemplate: {error}")
    return None
