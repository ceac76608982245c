"""Who may use which store. The caller's CompileCache names the store and the mode."""

import asyncio
from collections import defaultdict
from http import HTTPStatus

from msgspec import Struct

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.kube import resources
from compilecache.kube.callers import Callers, cache_called_for
from compilecache.kube.client import Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import AnyObject
from compilecache.kube.tokens import RateLimit, RefusedError
from compilecache.support.clock import Clock


class _Pod(Struct, frozen=True):
    namespace: str
    uid: str
    calls_for: str


def _pod_of(body: AnyObject) -> _Pod:
    return _Pod(body.metadata.namespace, body.metadata.uid, cache_called_for(body.metadata))


class Authorizer:
    def __init__(self, api: Kube, namespaces: tuple[str, ...], clock: Clock) -> None:
        self._kube = api
        self._namespaces = namespaces
        self._now = clock.monotonic
        self._caches: Informer[CompileCache] = Informer(resources.CACHES, CompileCache)
        self._pods = Informer(resources.PODS, AnyObject, _pod_of, labels=names.CACHE)
        self._callers = Callers(api, clock, self._pods, namespaces, lambda: RateLimit(per_second=200, burst=2000))
        self._by_namespace: dict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=1000, burst=20_000))

    @property
    def is_ready(self) -> bool:
        return self._caches.listed.is_set() and self._pods.listed.is_set()

    def tenants(self) -> set[str]:
        return self._caches.namespaces()

    async def run(self) -> None:
        await asyncio.gather(*(informer.run(self._kube, self._namespaces) for informer in (self._caches, self._pods)))

    async def check(self, token: str, address: str, namespace: str, folder: str, writes: bool) -> None:
        """Returns if the caller may do this to that store. Otherwise it raises RefusedError or ApiError."""
        # Until then no namespace seems to have a CompileCache, and a full disk would drop their keys.
        if not self.is_ready:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the server is starting")
        pod = await self._callers.pod(token, address)
        self._by_namespace[pod.namespace].take(self._now())
        cache = await self._callers.cache(pod, self._caches, address)
        if (namespace, folder) != (pod.namespace, cache.built_in_folder):
            raise RefusedError(HTTPStatus.FORBIDDEN, f"that is not the store of CompileCache {cache.metadata.name}")
        if writes and not cache.writes and not await self._is_named_writer(pod, cache, address):
            raise RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, f"CompileCache {cache.metadata.name} may only read")

    async def _is_named_writer(self, pod: _Pod, cache: CompileCache, address: str) -> bool:
        """Whether the CompileCache names this pod as its writer. Whoever may edit it could also change its mode."""
        if cache.metadata.annotations.get(names.WRITER) == pod.uid:
            return True
        latest = await self._callers.fetch(self._caches, *cache.ref, address)  # The watch may trail.
        return bool(latest and latest.metadata.annotations.get(names.WRITER) == pod.uid)
