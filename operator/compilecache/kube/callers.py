"""Who is calling the operator or the built-in store. A token names a pod, and the pod names its CompileCache."""

from collections import defaultdict
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, Protocol, TypeVar

from compilecache.api import names
from compilecache.api.resource import CompileCache, valid_name
from compilecache.kube.client import Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import Metadata
from compilecache.kube.tokens import PodIdentity, RateLimit, RefusedError, Reviews
from compilecache.support.clock import Clock, Timer

_EXPIRE_EVERY = 600.0


class Caller(Protocol):
    """A pod, as much as its watcher keeps of it."""

    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def calls_for(self) -> str:
        """The name of its CompileCache, or "" if it may use none."""


P = TypeVar("P", bound=Caller)
T = TypeVar("T")


def cache_called_for(pod: Metadata) -> str:
    """Returns the CompileCache that a pod may use: that of its label, or the one that it is a helper pod for."""
    return valid_name(pod.annotations.get(names.HELPER_FOR) or pod.labels.get(names.CACHE)) or ""


class Callers(Generic[P]):
    """Its methods raise RefusedError or ApiError."""

    def __init__(
        self,
        api: Kube,
        clock: Clock,
        pods: Informer[P],
        namespaces: tuple[str, ...],
        limit_of_a_pod: Callable[[], RateLimit],
    ) -> None:
        self._kube, self._now, self._pods, self._namespaces = api, clock.monotonic, pods, namespaces
        self._reviews = Reviews(api, clock, exists=lambda identity: bool(self._watched(identity)))
        self._by_pod: dict[str, RateLimit] = defaultdict(limit_of_a_pod)
        # For the objects that callers make us fetch. One address cannot use up all of them.
        self._lookups = RateLimit(per_second=100, burst=1000)
        self._lookups_by_address: dict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=5, burst=300))
        self._next_expiry = Timer(clock)

    async def pod(self, token: str, address: str) -> P:
        """Returns the calling pod, and counts its request. One that the watch lacks may be a moment old."""
        if self._next_expiry.due:
            self._expire()
        identity = await self._reviews.identity(token, address)
        self.count(identity.uid)
        if self._namespaces and identity.namespace not in self._namespaces:
            raise RefusedError(HTTPStatus.FORBIDDEN, f"namespace {identity.namespace} is not served")
        pod = self._watched(identity) or await self.fetch(self._pods, identity.namespace, identity.name, address)
        if not (pod and pod.uid == identity.uid and pod.calls_for):
            raise RefusedError(HTTPStatus.FORBIDDEN, f"pod {identity.name} is gone, or has no label {names.CACHE}")
        return pod

    async def cache(self, pod: P, caches: Informer[CompileCache], address: str) -> CompileCache:
        ref = pod.namespace, pod.calls_for
        if not (cache := caches.get(*ref) or await self.fetch(caches, *ref, address)):
            raise RefusedError(HTTPStatus.GONE, f"there is no CompileCache {pod.calls_for}")
        return cache

    async def fetch(self, watched: Informer[T], namespace: str, name: str, address: str) -> T | None:
        """Returns an object as it is now, at the caller's cost."""
        self._lookups_by_address[address].take(self._now())
        self._lookups.take(self._now())
        return await watched.fetch(self._kube, namespace, name)

    def count(self, uid: str, requests: float = 1) -> None:
        self._by_pod[uid].take(self._now(), requests)

    def _watched(self, identity: PodIdentity) -> P | None:
        pod = self._pods.get(identity.namespace, identity.name)
        return pod if pod and pod.uid == identity.uid else None

    def _expire(self) -> None:
        self._next_expiry.set(_EXPIRE_EVERY)
        self._reviews.expire()
        self._by_pod.clear()
        self._lookups_by_address.clear()
