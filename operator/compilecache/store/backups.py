"""A backup is a place with one ordinary store for each CompileCache, in stores/NAMESPACE/NAME."""

import re
from typing import NamedTuple

from compilecache.store import identity
from compilecache.store.backends.interface import Backend
from compilecache.store.backends.within import Within

_STORES, _FROM_DEFAULTS = "stores", "from-defaults"
_MARKER = re.compile(rf"{_STORES}/([-a-z0-9]+)/([a-z0-9][-a-z0-9.]*)/{identity.FOLDER}/\w+")


class CacheName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Backup:
    def __init__(self, place: Backend) -> None:
        self.place = place

    def caches(self) -> list[CacheName]:
        matches = (_MARKER.fullmatch(blob.name) for blob in self.place.blobs(_STORES))
        return sorted({CacheName(*match.groups()) for match in matches if match})

    def store_of(self, cache: CacheName) -> Backend:
        return Within(self.place, f"{_STORES}/{cache}")

    def is_from_defaults(self, cache: CacheName) -> bool:
        """Whether the operator made it, so that no manifest will bring it back."""
        found = self.place.blobs(f"{_FROM_DEFAULTS}/{cache.namespace}")
        return any(blob.name == _flag_of(cache) for blob in found)

    def set_from_defaults(self, cache: CacheName, is_so: bool) -> None:
        (self.place.mark if is_so else self.place.delete)(_flag_of(cache))


def _flag_of(cache: CacheName) -> str:
    return f"{_FROM_DEFAULTS}/{cache}.flag"  # A folder would take a name such as x.part for an unfinished write.
