"""Who may use which store.

A token names a pod, whose label names a CompileCache, which names the store and the mode.
"""

import asyncio
from collections import defaultdict
from http import HTTPStatus

from msgspec import Struct

from compilecache.api import names
from compilecache.api.resource import CompileCache, valid_name
from compilecache.kube import resources
from compilecache.kube.client import Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import AnyObject
from compilecache.kube.tokens import PodIdentity, RateLimit, RefusedError, Reviews
from compilecache.support.clock import Clock


class _Pod(Struct, frozen=True):
    uid: str
    cache: str | None


def _pod_of(body: AnyObject) -> _Pod:
    metadata = body.metadata
    return _Pod(
        metadata.uid, valid_name(metadata.annotations.get(names.HELPER_FOR) or metadata.labels.get(names.CACHE))
    )


class Authorizer:
    def __init__(self, api: Kube, namespaces: tuple[str, ...], clock: Clock) -> None:
        self._kube = api
        self._namespaces = namespaces
        self._now = clock.monotonic
        self._caches: Informer[CompileCache] = Informer(resources.CACHES, CompileCache)
        self._pods = Informer(resources.PODS, AnyObject, _pod_of, labels=names.CACHE)
        self._reviews = Reviews(api, clock, self._is_watched, on_expiry=self._reset_limits)
        self._by_pod: dict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=200, burst=2000))
        self._by_namespace: dict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=1000, burst=20_000))
        # Objects that we fetch for callers with a true token. One address cannot use up all of them.
        self._lookups = RateLimit(per_second=100, burst=1000)
        self._lookups_by_address: dict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=5, burst=300))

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
        caller = await self._reviews.identity(token, address)
        self._by_pod[caller.uid].take(self._now())
        self._by_namespace[caller.namespace].take(self._now())
        cache = await self._cache_of(caller, address)
        if (namespace, folder) != (caller.namespace, cache.built_in_folder):
            raise RefusedError(HTTPStatus.FORBIDDEN, f"that is not the store of CompileCache {cache.metadata.name}")
        if writes and not cache.writes and not await self._is_named_writer(caller, cache, address):
            raise RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, f"CompileCache {cache.metadata.name} may only read")

    async def _cache_of(self, caller: PodIdentity, address: str) -> CompileCache:
        """Returns the caller's CompileCache. What the watches lack may be a moment old, and is fetched."""
        namespace = caller.namespace
        if self._namespaces and namespace not in self._namespaces:
            raise RefusedError(HTTPStatus.FORBIDDEN, f"namespace {namespace} is not served")
        pod = self._pods.get(namespace, caller.name)
        if not self._is_watched(caller):
            self._count_lookup(address)
            body = await self._kube.get(resources.PODS.path(namespace, caller.name), AnyObject)
            pod = _pod_of(body) if body else None
        if not (pod and pod.uid == caller.uid and pod.cache):
            raise RefusedError(HTTPStatus.FORBIDDEN, f"pod {caller.name} is gone, or has no label {names.CACHE}")
        if not (cache := self._caches.get(namespace, pod.cache)):
            self._count_lookup(address)
            cache = await self._kube.get(resources.CACHES.path(namespace, pod.cache), CompileCache)
        if not cache:
            raise RefusedError(HTTPStatus.FORBIDDEN, f"there is no CompileCache {pod.cache}")
        return cache

    async def _is_named_writer(self, caller: PodIdentity, cache: CompileCache, address: str) -> bool:
        """Whether the CompileCache names this pod as its writer. Whoever may edit it could also change its mode."""
        if cache.metadata.annotations.get(names.WRITER) == caller.uid:
            return True
        self._count_lookup(address)  # The watch may trail.
        latest = await self._kube.get(resources.CACHES.path(caller.namespace, cache.metadata.name), CompileCache)
        return bool(latest and latest.metadata.annotations.get(names.WRITER) == caller.uid)

    def _count_lookup(self, address: str) -> None:
        self._lookups_by_address[address].take(self._now())
        self._lookups.take(self._now())

    def _is_watched(self, caller: PodIdentity) -> bool:
        pod = self._pods.get(caller.namespace, caller.name)
        return bool(pod and pod.uid == caller.uid)

    def _reset_limits(self) -> None:
        for rate_limits in (self._by_pod, self._by_namespace, self._lookups_by_address):
            rate_limits.clear()
