"""What every replica knows of the cluster. It is all from the API server, so replicas differ only by their lag."""

import asyncio
from collections.abc import Callable
from typing import Any

from compilecache.api import names
from compilecache.api.resource import CompileCache, Ref
from compilecache.api.status import Authorities, Problem, Reason
from compilecache.controller import metrics
from compilecache.controller.built_in_store import BuiltInStore
from compilecache.controller.groups import Groups
from compilecache.controller.signed_stores import SignedStores
from compilecache.injection.claims import claim_problem
from compilecache.injection.summary import Pod, summarize
from compilecache.kube import resources
from compilecache.kube.caches import WatchedByKopf
from compilecache.kube.client import Kube
from compilecache.kube.informer import Index, Informer
from compilecache.kube.kinds import Claim, Event, LimitRange, PodObject, Quota, StorageClass, Volume
from compilecache.support.clock import Clock

_CLASS_REMEMBERED_FOR = 300.0


class Cluster:
    def __init__(
        self,
        api: Kube,
        namespaces: tuple[str, ...],
        clock: Clock,
        signed_stores: SignedStores,
        store: BuiltInStore | None = None,
        authorities: Callable[[], Authorities] = Authorities,
    ) -> None:
        self.store = store
        self.authorities = authorities
        self.kube = api
        self.signed_stores = signed_stores
        self.clock = clock
        self.namespaces = namespaces
        self.caches = WatchedByKopf()
        self.claims: Informer[Claim] = Informer(resources.CLAIMS, Claim)
        self.limit_ranges: Informer[LimitRange] = Informer(resources.LIMIT_RANGES, LimitRange)
        self.quotas: Informer[Quota] = Informer(resources.QUOTAS, Quota)
        self.volumes: Informer[Volume] = Informer(resources.VOLUMES, Volume)
        self.pods = Informer(resources.PODS, PodObject, summarize, labels=names.CACHE)
        self._for_admission: tuple[Informer[Any], ...] = (
            self.caches,
            self.claims,
            self.limit_ranges,
            self.quotas,
            self.volumes,
        )
        self._pods_by_cache = Index(self.pods, lambda pod: (pod.namespace, pod.cache), lambda pod: pod.uid)
        self.groups = Groups(self.pods, clock)
        self._caches_by_place = Index(
            self.caches, lambda cache: cache.place_in_bucket, lambda cache: cache.metadata.uid
        )
        self._classes: dict[str, tuple[float, bool]] = {}  # By name: when it was read, and whether it binds on use.
        self.caches.listeners.append(metrics.cache_changed)

    @property
    def can_admit(self) -> bool:
        """Whether all that admission needs has been listed. That leaves out pods, so their number does not delay it."""
        return all(informer.listed.is_set() for informer in self._for_admission)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in (*self._for_admission, self.pods):
                tasks.create_task(informer.run(self.kube, () if informer is self.volumes else self.namespaces))
            if self.store:
                tasks.create_task(self.store.watch(self.kube))

    async def until_listed(self) -> None:
        for informer in (*self._for_admission, self.pods, *([self.store.pods] if self.store else [])):
            await informer.listed.wait()

    def pods_of(self, ref: Ref) -> list[Pod]:
        return self._pods_by_cache.get(ref)

    async def check_storage(self, cache: CompileCache, claim: Claim | None) -> tuple[Problem | None, str]:
        """Returns what is wrong with the storage, if anything, and the claim's phase, or WaitForFirstConsumer."""
        if cache.is_built_in and not self.store:
            return Problem(Reason.STORE_NOT_ENABLED, "spec.storage names no store, and the built-in one is off"), ""
        phase = claim.status.phase if claim else "Pending"
        if claim and phase == "Pending" and await self._binds_on_use(claim.spec.storage_class_name):
            phase = "WaitForFirstConsumer"
        return claim_problem(cache, claim, phase == "WaitForFirstConsumer", self.clock.now()), phase

    def volume_of(self, claim: Claim | None) -> Volume | None:
        return self.volumes.get("", claim.spec.volume_name) if claim else None

    async def events_about(self, namespace: str, uid: str) -> list[Event]:
        pages = self.kube.pages(resources.EVENTS.path(namespace), fields=f"involvedObject.uid={uid}")
        return [event async for page in pages for event in page.read(Event)]

    def others_on_its_store(self, cache: CompileCache) -> list[CompileCache]:
        others = self._caches_by_place.get(cache.place_in_bucket)
        return [other for other in others if other.metadata.uid != cache.metadata.uid]

    async def _binds_on_use(self, name: str | None) -> bool:
        now = self.clock.monotonic()
        if name and (name not in self._classes or now - self._classes[name][0] > _CLASS_REMEMBERED_FOR):
            if not (found := await self.kube.get(resources.STORAGE_CLASSES.path(name=name), StorageClass)):
                return False
            self._classes[name] = (now, found.volume_binding_mode == "WaitForFirstConsumer")
        return bool(name and self._classes[name][1])
