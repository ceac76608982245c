"""A copy of watched objects, in a dict of our own: kopf's indices take five times as long to fill."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from compilecache.support.objects import Object

log = logging.getLogger(__name__)

T = TypeVar("T")


class Mirror(Generic[T]):
    def __init__(self, keep: Callable[[Object], T], on_change: Callable[[str, T | None, T | None], None]) -> None:
        """`on_change` takes the namespace, and what was kept before and after."""
        self._keep = keep
        self._on_change = on_change
        self._objects: dict[str, dict[str, T]] = defaultdict(dict)
        self._news: set[tuple[str, str]] = set()  # What the watch has spoken of since the last listing began.

    def get(self, namespace: str, name: str) -> T | None:
        return self._objects.get(namespace, {}).get(name)

    def within(self, namespace: str) -> list[T]:
        return list(self._objects.get(namespace, {}).values())

    def everything(self) -> list[T]:
        return [kept for objects in self._objects.values() for kept in objects.values()]

    def observe(self, body: Object, deleted: bool = False) -> None:
        self._news.add(_identity(body))
        self._set(*_identity(body), None if deleted else self._kept(body))

    async def resync(self, listing: AsyncIterator[Object]) -> None:
        """A restarted watch never tells what was deleted meanwhile. What it does tell is newer, and stays."""
        self._news.clear()
        unlisted = {(namespace, name) for namespace, objects in self._objects.items() for name in objects}
        async for body in listing:
            unlisted.discard(_identity(body))
            if _identity(body) not in self._news:
                self._set(*_identity(body), self._kept(body))
        for namespace, name in unlisted - self._news:
            self._set(namespace, name, None)

    def _kept(self, body: Object) -> T | None:
        try:
            return self._keep(body)
        except Exception:  # One user's object must not stop the operator for all.
            log.exception("cannot read %s/%s", *_identity(body))
            return None

    def _set(self, namespace: str, name: str, new: T | None) -> None:
        old = self._objects[namespace].pop(name, None)
        if new is not None:
            self._objects[namespace][name] = new
        elif not self._objects[namespace]:
            del self._objects[namespace]
        if old != new:
            self._on_change(namespace, old, new)


def _identity(body: Object) -> tuple[str, str]:
    return body["metadata"]["namespace"], body["metadata"]["name"]
