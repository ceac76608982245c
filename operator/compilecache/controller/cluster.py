"""What this replica knows of the cluster, and which CompileCaches that leaves in need of a new status."""

import logging
import time
from collections.abc import AsyncIterator

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem
from compilecache.controller import kube, metrics, stuck
from compilecache.controller.events import Announcer
from compilecache.controller.facts import Facts
from compilecache.controller.healing import History
from compilecache.controller.kube import ApiError, Kube, Resource
from compilecache.controller.mirror import Mirror
from compilecache.controller.status import News
from compilecache.injection.claims import claim_problem
from compilecache.injection.summary import Pod, summarize
from compilecache.support.objects import Object, dig

log = logging.getLogger(__name__)

Ref = tuple[str, str]  # A CompileCache's namespace and name.


class Cluster:
    def __init__(self, api: Kube, namespaces: tuple[str, ...]) -> None:
        self.kube = api
        self._namespaces = namespaces
        self.caches = Mirror(CompileCache.parse, self._cache_changed)
        self.pods = Mirror(summarize, self._pod_changed)
        self.claims = Mirror(essentials, self._namespace_changed)
        self.limit_ranges = Mirror(essentials, lambda *_: None)
        self.quotas = Mirror(essentials, lambda *_: None)
        self.history = History()
        self.missed_pods: dict[str, list[Pod]] = {}  # By namespace. They have no label, so no watch shows them.
        self.missed_workloads: dict[str, list[tuple[str, str]]] = {}  # By namespace: the cache, and the workload.
        self.announcer = Announcer(api, lambda pod: self.caches.get(pod.namespace, pod.cache), self.heard)
        self.were_ready: set[str] = set()  # The uids of pods.
        self.stale: set[Ref] = set()
        self.news: dict[Ref, News] = {}
        self.status_changed_at: dict[Ref, float] = {}
        self.synced = False

    async def resync(self) -> None:
        await self.caches.resync(self._each(kube.CACHES))
        await self.claims.resync(self._each(kube.CLAIMS))
        await self.limit_ranges.resync(self._each(kube.LIMIT_RANGES))
        await self.quotas.resync(self._each(kube.QUOTAS))
        await self.pods.resync(self._each(kube.PODS, names.CACHE))
        self.history.forget_old()

    async def _each(self, resource: Resource, label: str = "") -> AsyncIterator[Object]:
        for namespace in self._namespaces or ("",):
            try:
                async for body in self.kube.each(resource.path(namespace), label=label):
                    yield body
            except ApiError as error:
                if not (namespace and error.status == 403):  # Our Role went with its namespace.
                    raise
                log.warning("cannot serve namespace %s: %s", namespace, error)

    def heard(self, pod: Pod, news: News) -> None:
        ref = (pod.namespace, pod.cache)
        self.news[ref] = self.news.get(ref, News()).then(news)
        self.stale.add(ref)

    async def facts(self, cache: CompileCache) -> Facts:
        namespace, name = cache.metadata.namespace, cache.metadata.name
        claim = self.claims.get(namespace, cache.claim_name)
        problem, phase = await self.judge_claim(cache, claim)
        pods = [pod for pod in self.pods.within(namespace) + self.missed_pods.get(namespace, []) if pod.cache == name]
        missed = [workload for wanted, workload in self.missed_workloads.get(namespace, []) if wanted == name]
        return Facts(pods, problem, phase, await stuck.find(self.kube, cache, claim, pods, time.time()), missed)

    async def judge_claim(self, cache: CompileCache, claim: Object | None) -> tuple[Problem | None, str]:
        phase = dig(claim, "status", "phase") or "Pending"
        if phase == "Pending" and (storage_class := dig(claim, "spec", "storageClassName")):
            found = await self.kube.get(kube.STORAGE_CLASSES.path(name=storage_class))
            phase = "WaitForFirstConsumer" if dig(found, "volumeBindingMode") == "WaitForFirstConsumer" else phase
        return claim_problem(cache, claim, phase == "WaitForFirstConsumer", time.time()), phase

    def touch(self, namespace: str) -> None:
        self.stale.update((namespace, cache.metadata.name) for cache in self.caches.within(namespace))

    def _namespace_changed(self, namespace: str, old: object, new: object) -> None:
        self.touch(namespace)

    def _cache_changed(self, namespace: str, old: CompileCache | None, new: CompileCache | None) -> None:
        if new:
            self.stale.add((namespace, new.metadata.name))
            if not old:
                metrics.start_at_zero(new)
            elif old.status != new.status:
                self.status_changed_at[namespace, new.metadata.name] = time.monotonic()
        elif old:
            metrics.forget(old)
            self.status_changed_at.pop((namespace, old.metadata.name), None)

    def _pod_changed(self, namespace: str, old: Pod | None, new: Pod | None) -> None:
        self.stale.update((namespace, pod.cache) for pod in (old, new) if pod)
        self.history.pod_changed(old, new)
        if old and (not new or new.uid != old.uid):
            self.were_ready.discard(old.uid)
        if new:
            self.announcer.pod_changed(old, new)
            if new.model.ready or new.model.succeeded:
                self.were_ready.add(new.uid)


def essentials(body: Object) -> Object:
    metadata = {name: body["metadata"].get(name) for name in ("creationTimestamp", "deletionTimestamp", "annotations")}
    return {"metadata": metadata, "spec": body.get("spec"), "status": body.get("status")}
