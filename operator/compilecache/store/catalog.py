"""The most recently used keys, so that a miss need not list the whole store to find the nearest.

It is only a hint. Whoever acts on a key lists that key first, and a store works without it.
"""

import re
from contextlib import suppress
from itertools import chain, zip_longest

import msgspec
import zstandard
from msgspec import Struct

from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError
from compilecache.store import names
from compilecache.store.backends.interface import Backend, Blob
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.store.stored_keys import key_of
from compilecache.support.threads import in_order

FOLDER = "catalog"
MOST_KEYS = 64
_VERSIONS_READ, _MAX_SIZE = 8, 16 << 20
_ABANDONED_AFTER = 3600  # Seconds until an unfinished version counts as a killed writer's.


class Catalog(Struct):
    recent: list[Key]  # The latest first, each in its latest variant.
    listed_at: float  # When all keys were last listed.


def read(backend: Backend) -> Catalog | None:
    return _union(backend, _blobs(backend))


def recent_keys(backend: Backend) -> list[Key]:
    return known.recent if (known := read(backend)) else _described(backend, names.everything(backend), [])


def add(backend: Backend, key: Key, now: float) -> None:
    """Puts a key first, unless it is far from dropping out. The first saver to a store makes its catalog."""
    blobs = _blobs(backend)
    if not (known := _union(backend, blobs)):
        rebuild(backend, names.everything(backend), now)
    elif key not in known.recent[: MOST_KEYS // 2] and _exists(backend, key):
        _write(backend, Catalog(_first_of_each([key, *known.recent]), known.listed_at), blobs)


def rebuild(backend: Backend, everything: list[Item], now: float) -> None:
    """Writes it anew from a listing of the whole store. Only that shows which keys were loaded, or have gone."""
    with suppress(CacheError):
        blobs = _blobs(backend)
        known = _union(backend, blobs) or Catalog([], now)
        listed = {item.key_id for item in everything}
        added_since = [key for key in known.recent[:_VERSIONS_READ] if key.id not in listed and _exists(backend, key)]
        recent = _first_of_each(added_since + _described(backend, everything, known.recent))
        _write(backend, Catalog(recent, now), blobs)


def _described(backend: Backend, everything: list[Item], known: list[Key]) -> list[Key]:
    """Returns the recently used keys of a listing. Each that is not known in its latest variant costs a read."""

    def key_with(items: list[Item]) -> Key | None:
        latest_variant = next(iter(names.by_variant(items)))
        return by_place.get((items[0].key_id, latest_variant)) or key_of(backend, Keyring(), items)

    by_place = {(key.id, key.variant): key for key in known}
    with_layers = (items for items in names.by_key(everything).values() if names.current(items, Kind.LAYER))
    recent = sorted(with_layers, key=names.last_use, reverse=True)[:MOST_KEYS]
    return list(filter(None, in_order(key_with, recent, threads=8)))


def _exists(backend: Backend, key: Key) -> bool:
    return bool(names.current(names.of_key(backend, key.id), Kind.LAYER))


def _first_of_each(keys: list[Key]) -> list[Key]:
    by_id: dict[str, Key] = {}
    for key in keys:
        by_id.setdefault(key.id, key)
    return list(by_id.values())[:MOST_KEYS]


def _union(backend: Backend, blobs: list[Blob]) -> Catalog | None:
    """Joins the versions that savers have left at once."""
    found = []
    for blob in [blob for blob in blobs if not blob.name.endswith(".part")][:_VERSIONS_READ]:
        with suppress(CacheError, ValueError, zstandard.ZstdError):
            packed = backend.without_retries().read(blob.name, 0, min(blob.size, _MAX_SIZE))
            text = zstandard.ZstdDecompressor().stream_reader(packed).read(_MAX_SIZE)
            found.append(msgspec.msgpack.decode(text, type=Catalog))
    in_turns = chain.from_iterable(zip_longest(*(version.recent for version in found)))
    recent = _first_of_each(list(filter(None, in_turns)))
    return Catalog(recent, max(version.listed_at for version in found)) if found else None


def _write(backend: Backend, catalog: Catalog, replaced: list[Blob]) -> None:
    if catalog.recent:
        backend.put(f"{FOLDER}/{names.new_token()}", [zstandard.compress(msgspec.msgpack.encode(catalog))])
    for blob in replaced:
        if not blob.name.endswith(".part") or replaced[0].mtime - blob.mtime > _ABANDONED_AFTER:
            backend.delete(blob.name)


def _blobs(backend: Backend) -> list[Blob]:
    """Returns its versions, the newest first."""
    own = (blob for blob in backend.blobs(FOLDER) if re.fullmatch(rf"{FOLDER}/[0-9a-f]{{24}}(\.part)?", blob.name))
    return sorted(own, key=lambda blob: blob.mtime, reverse=True)
