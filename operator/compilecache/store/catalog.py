"""A summary of all keys, for mounts on which listing them would cost a request for every name.

It is only a hint. Whoever acts on a key lists that key first, and a store works without it.
"""

import re
from contextlib import suppress

import msgspec
import zstandard
from msgspec import Struct

from compilecache.protocol.outcomes import RECENT_KEYS, CacheError, KeyFigures, StoreFigures
from compilecache.store import names
from compilecache.store.backends.interface import Backend, Blob
from compilecache.store.names import Item, Kind

FOLDER = "catalog"
KEYS_DESCRIBED = 64  # The most recently used ones, of which a miss considers no more.
_VERSIONS_READ, _MAX_SIZE = 8, 64 << 20
_ABANDONED_AFTER = 3600  # Seconds until an unfinished version counts as a killed writer's.


class Summary(Struct, array_like=True):
    size: int
    last_use: float
    last_save: float
    factors: dict[str, str] = {}


class Catalog(Struct):
    listed_at: float  # When all keys were last listed, by the store's clock.
    keys: dict[str, Summary] = {}

    def update(self, key_id: str, items: list[Item]) -> None:
        known = self.keys.pop(key_id, None)
        if layers := names.unmerged_layers(items):
            used = names.last_use(layers + [item for item in items if item.kind == Kind.USED])
            size = names.total_size(layers)
            self.keys[key_id] = Summary(size, used, names.last_use(layers), known.factors if known else {})

    @property
    def size(self) -> int:
        return sum(summary.size for summary in self.keys.values())

    def by_use(self) -> list[str]:
        """Returns the keys' ids, the most recently used first."""
        return sorted(self.keys, key=lambda key_id: self.keys[key_id].last_use, reverse=True)

    def figures(self) -> StoreFigures:
        saved = max((summary.last_save for summary in self.keys.values()), default=None)
        recent = tuple(
            KeyFigures(key, self.keys[key].size, self.keys[key].last_use) for key in self.by_use()[:RECENT_KEYS]
        )
        return StoreFigures(len(self.keys), self.size, saved, recent=recent)


def read(backend: Backend) -> tuple[Catalog | None, list[str]]:
    """Returns the catalog, and the names that a new version replaces.

    It is the union of the versions of all recent savers.
    """
    blobs = sorted(_blobs(backend), key=lambda blob: blob.mtime)
    versions = [blob for blob in blobs if not blob.name.endswith(".part")]
    leftovers = [blob for blob in blobs if blob not in versions and blobs[-1].mtime - blob.mtime > _ABANDONED_AFTER]
    found = []
    for blob in versions[-_VERSIONS_READ:]:
        with suppress(CacheError, ValueError, zstandard.ZstdError):
            packed = backend.without_retries().read(blob.name, 0, min(blob.size, _MAX_SIZE))
            text = zstandard.ZstdDecompressor().stream_reader(packed).read(_MAX_SIZE)
            found.append(msgspec.msgpack.decode(text, type=Catalog))
    summaries = sorted((pair for version in found for pair in version.keys.items()), key=lambda pair: pair[1].last_use)
    union = Catalog(max(version.listed_at for version in found), dict(summaries)) if found else None
    return union, [blob.name for blob in versions + leftovers]


def write(backend: Backend, catalog: Catalog, replaced: list[str]) -> None:
    for key_id in catalog.by_use()[KEYS_DESCRIBED:]:
        catalog.keys[key_id].factors = {}
    backend.put(f"{FOLDER}/{names.new_token()}", [zstandard.compress(msgspec.msgpack.encode(catalog))])
    for name in replaced:
        backend.delete(name)


def discard(backend: Backend) -> None:
    """Deletes the catalog, after a change that it does not show. The next saver makes another."""
    with suppress(CacheError):
        for blob in _blobs(backend):
            backend.delete(blob.name)


def _blobs(backend: Backend) -> list[Blob]:
    return [blob for blob in backend.blobs(FOLDER) if re.fullmatch(rf"{FOLDER}/[0-9a-f]{{24}}(\.part)?", blob.name)]
