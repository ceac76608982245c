"""Finds what the webhook missed while the operator was down. No watch shows these, since they never got our label."""

import asyncio
import logging
import time

from compilecache.api import names
from compilecache.controller import kube
from compilecache.controller.cluster import Cluster
from compilecache.controller.kube import ApiError
from compilecache.injection.inject import wanted_cache
from compilecache.injection.summary import summarize
from compilecache.injection.workloads import missed_its_template
from compilecache.support.objects import dig

log = logging.getLogger(__name__)

_SHORTEST, _LONGEST = 10.0, 300.0


async def keep_in_step(cluster: Cluster) -> None:
    """Looks soon after a start, and for as long as something is amiss. Otherwise it looks ever more rarely."""
    resync_at = 0.0
    schedule: dict[str, tuple[float, float]] = {}  # By namespace: when to look, and the pause before that.
    while True:
        try:
            if time.monotonic() >= resync_at:
                await cluster.resync()
                resync_at = time.monotonic() + _LONGEST
            in_use = {cache.metadata.namespace for cache in cluster.caches.everything()}
            for namespace in schedule.keys() - in_use:
                for kept in (schedule, cluster.missed_pods, cluster.missed_workloads):
                    kept.pop(namespace, None)
            for namespace in in_use:
                due, pause = schedule.get(namespace, (0, _SHORTEST / 2))
                if time.monotonic() >= due:
                    pause = _SHORTEST if await _is_amiss(cluster, namespace) else min(2 * pause, _LONGEST)
                    schedule[namespace] = (time.monotonic() + pause, pause)
            cluster.synced = True
        except ApiError as error:
            log.warning("cannot list the cluster's objects: %s", error)
            await asyncio.sleep(4)
        await asyncio.sleep(1)


async def _is_amiss(cluster: Cluster, namespace: str) -> bool:
    try:
        return await sweep(cluster, namespace)
    except Exception as error:  # One namespace must not stop the operator for all.
        log.warning("cannot look through namespace %s: %r", namespace, error)
        return True


async def sweep(cluster: Cluster, namespace: str) -> bool:
    """Returns whether anything was missed."""
    api, pods, workloads = cluster.kube, [], []
    async for pod in api.each(kube.PODS.path(namespace), label=f"!{names.CACHE}", metadata_only=True):
        # In full, to see whether it has finished.
        if wanted_cache(pod) and (body := await api.get(kube.PODS.path(namespace, pod["metadata"]["name"]))):
            pods.append(summarize(body))
    for kind, resource in kube.WORKLOADS.items():
        async for workload in api.each(resource.path(namespace), metadata_only=True):
            name = workload["metadata"]["name"]
            if not (wanted := wanted_cache(workload)):
                continue
            body = await api.get(resource.path(namespace, name))
            if body and missed_its_template(body) and not dig(body, "status", "completionTime"):
                workloads.append((wanted, f"{kind} {name}"))
    earlier = {pod.uid: pod for pod in cluster.missed_pods.get(namespace, [])}
    for found in pods:
        cluster.announcer.pod_changed(earlier.get(found.uid), found)
    cluster.missed_pods[namespace], cluster.missed_workloads[namespace] = pods, workloads
    cluster.touch(namespace)
    return any(not pod.finished for pod in pods) or bool(workloads)
