"""The one place that writes status, and that creates claims from templates."""

import asyncio
import logging
import re
import time

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem, Reason, Status
from compilecache.controller import kube
from compilecache.controller.cluster import Cluster, Ref
from compilecache.controller.kube import ApiError
from compilecache.controller.status import News, derive
from compilecache.controller.sweep import sweep

log = logging.getLogger(__name__)

_TICK = 0.1
_WRITE_INTERVAL = 1.0
_REVISIT_INTERVAL = 5.0  # Claims and mounts become overdue with no event to say so.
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
    except Exception as error:
        if not (isinstance(error, ApiError) and error.status in (404, 409)):
            log.warning("cannot update CompileCache %s/%s: %r", *ref, error)
        cluster.news[ref] = news.then(cluster.news.get(ref, News()))
        cluster.status_changed_at[ref] = time.monotonic()
        cluster.stale.add(ref)


async def _update(cluster: Cluster, cache: CompileCache, news: News) -> None:
    refusal = await _provision(cluster, cache)

    async def derived() -> Status:
        facts = await cluster.facts(cache)
        facts.claim_problem = refusal or facts.claim_problem
        return derive(cache, facts, news, time.time())

    status = await derived()
    if _swept_up(status) != _swept_up(cache.status):  # The other replica may have looked more recently than we have.
        await sweep(cluster, cache.metadata.namespace)
        status = await derived()
    if status != cache.status:
        await cluster.kube.write_status(cache, status)
        cluster.status_changed_at[cache.metadata.namespace, cache.metadata.name] = time.monotonic()


def _swept_up(status: Status) -> object:
    """The part of a status that comes from sweeps and not from watches."""
    pattern = rf"\((?:{Reason.WEBHOOK_MISSED}|{Reason.TEMPLATE_NOT_ANNOTATED})\).*?\. "
    mentions = [
        re.findall(pattern, condition.message) for condition in status.conditions if condition.type == "Degraded"
    ]
    return status.pods.not_injected_reasons.get(Reason.WEBHOOK_MISSED), [found for found in mentions if found]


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
