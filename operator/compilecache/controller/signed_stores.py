"""Remembers which CompileCaches were signed, so that a deleted one does not come back unsigned from `defaults`.

The record is a ConfigMap of the operator's. In the store itself, those whom signing guards against could remove it.
"""

from compilecache.api.resource import CompileCache
from compilecache.keys.key import hashed
from compilecache.kube import resources
from compilecache.kube.client import ApiError, Kube
from compilecache.support.objects import Object, mapped


class SignedStores:
    def __init__(self, api: Kube, namespace: str, name: str) -> None:
        self._kube = api
        self._path = resources.CONFIG_MAPS.path(namespace, name)

    async def record(self, caches: list[CompileCache]) -> None:
        """Adds the signed ones. It drops the others, since someone has asked for those without signing."""
        if not (config_map := await self._kube.get(self._path, Object)):
            return  # The next `helm upgrade` brings it back.
        before = mapped(config_map, "data")
        unsigned = {_name(cache) for cache in caches if not cache.spec.signing}
        after = {name: store for name, store in before.items() if name not in unsigned}
        after |= {_name(cache): _store(cache) for cache in caches if cache.spec.signing}
        if after != before:
            await self._kube.replace(self._path, config_map | {"data": after})

    async def signed_as(self, cache: CompileCache) -> str:
        """Returns the signed CompileCache that has had this one's name or its store, or "" if none has.

        Raises ApiError if there is no telling.
        """
        if not (config_map := await self._kube.get(self._path, Object)):
            raise ApiError(404, "the ConfigMap that lists the signed stores is missing; run `helm upgrade`")
        known = mapped(config_map, "data")
        found = (name for name, store in known.items() if name == _name(cache) or store == _store(cache))
        return next(found, "").replace("_", "/")


def _name(cache: CompileCache) -> str:
    return "_".join(cache.ref)


def _store(cache: CompileCache) -> str:
    return hashed(cache.place_in_bucket or (cache.metadata.namespace, cache.store_location))
