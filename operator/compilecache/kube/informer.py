"""A copy of one kind's objects, kept current by a listing and a watch. For pods it takes a fourteenth of kopf's CPU."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

from compilecache.kube.client import ApiError, Kube
from compilecache.kube.kinds import AnyObject, Metadata
from compilecache.kube.resources import Resource

log = logging.getLogger(__name__)

K = TypeVar("K")
T = TypeVar("T")

NEEDS_A_LISTING = (410, 504)  # The version is too old, or too new for a server that was restored.
_FIRST_PAUSE, _LONGEST_PAUSE, _WHILE_FORBIDDEN = 1.0, 5.0, 30.0


class Backoff:
    def __init__(self) -> None:
        self.pause = _FIRST_PAUSE

    def after(self, error: Exception) -> float:
        """Returns the seconds to wait before the next attempt."""
        is_forbidden = isinstance(error, ApiError) and error.status == 403
        self.pause = min(2 * self.pause, _WHILE_FORBIDDEN if is_forbidden else _LONGEST_PAUSE)
        return self.pause


class Informer(Generic[T]):
    def __init__(
        self, resource: Resource, kind: type, transform: Callable[[Any], T] = lambda same: same, labels: str = ""
    ) -> None:
        """Objects are read as `kind`, and `transform` reduces each to what is worth its memory."""
        self._resource = resource
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(kind)
        self._transform = transform
        self._labels = labels
        self._objects: dict[str, dict[str, T]] = defaultdict(dict)
        self.listeners: list[Callable[[T | None, T | None], None]] = []  # They get an object before and after.
        self.listed = asyncio.Event()
        self._versions: dict[str, str] = {}  # By namespace: where its watch goes on.

    def get(self, namespace: str, name: str) -> T | None:
        return self._objects.get(namespace, {}).get(name)

    async def fetch(self, api: Kube, namespace: str, name: str) -> T | None:
        """Returns an object as the API server has it now, since the watch may trail."""
        body = await api.get(self._resource.path(namespace, name), Raw)
        return self._transformed(body, _metadata(body)) if body else None

    def within(self, namespace: str) -> list[T]:
        return list(self._objects.get(namespace, {}).values())

    def namespaces(self) -> set[str]:
        return set(self._objects)

    def everything(self) -> list[T]:
        return [kept for objects in self._objects.values() for kept in objects.values()]

    async def run(self, api: Kube, namespaces: tuple[str, ...]) -> None:
        """Lists and watches for ever. No namespaces means all."""
        unlisted = set(namespaces or ("",))

        def has_listed(namespace: str) -> None:
            unlisted.discard(namespace)
            if not unlisted:
                self.listed.set()

        async with asyncio.TaskGroup() as tasks:
            for namespace in sorted(unlisted):
                tasks.create_task(self._follow(api, namespace, has_listed))

    async def _follow(self, api: Kube, namespace: str, has_listed: Callable[[str], None]) -> None:
        path, backoff = self._resource.path(namespace), Backoff()
        while True:
            try:
                if namespace not in self._versions:
                    self._versions[namespace] = await self._list(api, namespace)
                has_listed(namespace)
                await self._watch(api, namespace)
                backoff = Backoff()
            except ApiError as error:
                if error.status in NEEDS_A_LISTING:
                    self._versions.pop(namespace, None)
                else:
                    log.warning("cannot watch %s: %s", path, error)
                    backoff.after(error)
                if namespace and error.status == 403:  # Our Role went with its namespace. The others are still served.
                    has_listed(namespace)
            except msgspec.DecodeError as error:  # A change is lost, which only a listing makes up for.
                log.warning("cannot read the watch of %s: %s", path, error)
                self._versions.pop(namespace, None)
                backoff.after(error)
            await asyncio.sleep(backoff.pause)

    async def _watch(self, api: Kube, namespace: str) -> None:
        async for change in api.watch(self._resource.path(namespace), self._versions[namespace], self._labels):
            metadata = _metadata(change.object)
            self._versions[namespace] = metadata.resource_version
            if change.type != "BOOKMARK":
                kept = None if change.type == "DELETED" else self._transformed(change.object, metadata)
                self._set(metadata.namespace, metadata.name, kept)

    async def _list(self, api: Kube, namespace: str) -> str:
        spaces = [namespace] if namespace else list(self._objects)
        gone = {(space, name) for space in spaces for name in self._objects.get(space, ())}
        async for page in api.pages(self._resource.path(namespace), labels=self._labels):
            for item in page.items or ():
                metadata = _metadata(item)
                gone.discard((metadata.namespace, metadata.name))
                self._set(metadata.namespace, metadata.name, self._transformed(item, metadata))
        for space, name in sorted(gone):
            self._set(space, name, None)
        return page.metadata.resource_version

    def _transformed(self, body: Raw, metadata: Metadata) -> T | None:
        try:
            return self._transform(self._decoder.decode(body))
        except Exception:  # One user's object must not stop the operator for all.
            log.exception("cannot read %s", self._resource.path(metadata.namespace, metadata.name))
            return None

    def _set(self, namespace: str, name: str, new: T | None) -> None:
        old = self._objects[namespace].pop(name, None)
        if new is not None:
            self._objects[namespace][name] = new
        elif not self._objects[namespace]:
            del self._objects[namespace]
        for listener in self.listeners if old != new else ():
            try:
                listener(old, new)
            except Exception:
                log.exception("cannot take in %s", self._resource.path(namespace, name))


class Index(Generic[K, T]):
    """An informer's objects by a property of theirs. Those for which it is empty are left out."""

    def __init__(self, informer: Informer[T], key_of: Callable[[T], K], uid_of: Callable[[T], str]) -> None:
        self._key_of, self._uid_of = key_of, uid_of
        self._objects: dict[K, dict[str, T]] = defaultdict(dict)
        informer.listeners.append(self._changed)

    def get(self, key: K) -> list[T]:
        return list(self._objects.get(key, {}).values())

    def _changed(self, old: T | None, new: T | None) -> None:
        if old and (key := self._key_of(old)):
            del self._objects[key][self._uid_of(old)]
            if not self._objects[key]:
                del self._objects[key]
        if new and (key := self._key_of(new)):
            self._objects[key][self._uid_of(new)] = new


def _metadata(body: Raw) -> Metadata:
    return msgspec.json.decode(body, type=AnyObject).metadata
