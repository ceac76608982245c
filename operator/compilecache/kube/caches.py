"""The CompileCaches, as kopf's handler tells of them.

kopf says neither when its first listing is complete, nor what was deleted while its watch was down. So we also list
them at the start, and once a minute.
"""

import asyncio

import msgspec

from compilecache.api.resource import CompileCache, Ref
from compilecache.kube import resources
from compilecache.kube.client import Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import Metadata
from compilecache.support.objects import Object

_LIST_EVERY = 60.0


class WatchedByKopf(Informer[CompileCache]):
    def __init__(self) -> None:
        super().__init__(resources.CACHES, CompileCache)
        self._heard: dict[str, set[Ref]] = {}  # For each listing under way: those of which kopf has newer word.

    def hear(self, change: str | None, body: Object) -> None:
        """Takes one of kopf's events. `change` is None for an object of its own listing."""
        metadata = Metadata.parse(body["metadata"])
        ref = metadata.namespace, metadata.name
        if (known := self.get(*ref)) and int(known.metadata.resource_version) > int(metadata.resource_version):
            return
        for heard in self._heard.values():
            heard.add(ref)
        cache = None if change == "DELETED" else self._transformed(msgspec.Raw(msgspec.json.encode(body)), metadata)
        super()._set(*ref, cache)

    async def _list(self, api: Kube, namespace: str) -> str:
        self._heard[namespace] = set()
        try:
            return await super()._list(api, namespace)
        finally:
            del self._heard[namespace]

    async def _watch(self, api: Kube, namespace: str) -> None:
        await asyncio.sleep(_LIST_EVERY)
        del self._versions[namespace]

    def _set(self, namespace: str, name: str, new: CompileCache | None) -> None:
        """Takes what a listing has found."""
        if not any((namespace, name) in heard for heard in self._heard.values()):
            super()._set(namespace, name, new)
