"""Finds what the webhook missed while the operator was down. No watch shows these, since they never got our label."""

import asyncio
from collections.abc import Callable

from msgspec import Struct, structs

from compilecache.api import names
from compilecache.api.resource import cache_name
from compilecache.controller.cluster import Cluster
from compilecache.injection.summary import Pod, without_cache
from compilecache.injection.workloads import missed_its_template
from compilecache.kube import resources
from compilecache.kube.kinds import AnyObject
from compilecache.support.objects import Object

SHORTEST_PAUSE, LONGEST_PAUSE = 10.0, 300.0
_REQUESTS_PER_SECOND, _BURST = 1.5, 300


class Missed(Struct):
    """What the latest sweep found in one namespace."""

    pods: list[Pod] = []
    workloads: list[tuple[str, str]] = []  # The cache, and the workload.
    checked: dict[tuple[str, str], bool] = {}  # By a workload's uid and version: whether it was missed.
    due: float = 0
    pause: float = SHORTEST_PAUSE / 2


class Sweeper:
    """Sweeps each namespace soon after a start, and for as long as something is amiss.

    Otherwise it sweeps ever more rarely.
    """

    def __init__(self, cluster: Cluster, found: Callable[[str, list[Pod], list[Pod]], None]) -> None:
        """`found` takes a namespace, and its missed pods before and after a sweep."""
        self._cluster = cluster
        self._found = found
        self.missed: dict[str, Missed] = {}
        self._paid_until = 0.0  # Each request costs time, so that many namespaces do not add up to a heavy load.

    async def schedule(self, enqueue: Callable[[str], None]) -> None:
        clock = self._cluster.clock
        while True:
            in_use = {cache.metadata.namespace for cache in self._cluster.caches.everything()}
            self.missed = {namespace: missed for namespace, missed in self.missed.items() if namespace in in_use}
            due = {namespace: self.missed.setdefault(namespace, Missed()).due for namespace in sorted(in_use)}
            namespace = min(due, key=due.__getitem__, default=None)
            has_budget = self._paid_until - clock.monotonic() < _BURST / _REQUESTS_PER_SECOND
            if namespace and due[namespace] <= clock.monotonic() and has_budget:
                self.missed[namespace].due = clock.monotonic() + LONGEST_PAUSE  # Until the sweep says better.
                enqueue(namespace)
            await asyncio.sleep(0.5)

    async def sweep(self, namespace: str) -> None:
        earlier = self.missed.get(namespace) or Missed()
        missed = Missed(await self._pods(namespace))
        await self._workloads(namespace, missed, earlier)
        is_amiss = missed.workloads or any(not pod.finished for pod in missed.pods)
        missed.pause = SHORTEST_PAUSE if is_amiss else min(2 * earlier.pause, LONGEST_PAUSE)
        missed.due = self._cluster.clock.monotonic() + missed.pause
        self.missed[namespace] = missed
        self._found(namespace, earlier.pods, missed.pods)

    async def _pods(self, namespace: str) -> list[Pod]:
        """Returns the missed pods. Metadata does not say whether a pod has finished, but a second listing does."""
        path, unlabelled = resources.PODS.path(namespace), f"!{names.CACHE}"
        if not (everyone := await self._annotated(path, labels=unlabelled)):
            return []
        unfinished = await self._annotated(
            path, labels=unlabelled, fields="status.phase!=Succeeded,status.phase!=Failed"
        )
        running = {pod.metadata.uid for pod in unfinished}
        return [
            structs.replace(without_cache(pod.metadata), finished=pod.metadata.uid not in running) for pod in everyone
        ]

    async def _workloads(self, namespace: str, missed: Missed, earlier: Missed) -> None:
        for kind, resource in resources.WORKLOADS.items():
            for workload in await self._annotated(resource.path(namespace)):
                metadata = workload.metadata
                if (verdict := earlier.checked.get(version := (metadata.uid, metadata.resource_version))) is None:
                    self._count_request()
                    body = await self._cluster.kube.get(resource.path(namespace, metadata.name), Object)
                    verdict = bool(body and missed_its_template(body))
                missed.checked[version] = verdict
                if verdict:
                    missed.workloads.append((metadata.annotations[names.CACHE], f"{kind} {metadata.name}"))

    async def _annotated(self, path: str, **selectors: str) -> list[AnyObject]:
        found = []
        async for page in self._cluster.kube.pages(path, metadata_only=True, **selectors):
            self._count_request()
            found += [item for item in page.read(AnyObject) if cache_name(item.metadata.annotations)]
        return found

    def _count_request(self) -> None:
        self._paid_until = max(self._paid_until, self._cluster.clock.monotonic()) + 1 / _REQUESTS_PER_SECOND
