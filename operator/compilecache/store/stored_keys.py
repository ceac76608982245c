"""Reads keys' factors back from their layers."""

from collections.abc import Iterator
from itertools import islice

from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError
from compilecache.store import names
from compilecache.store.backends.interface import Backend
from compilecache.store.layer.reader import read_manifest
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind

_MOST_PASSED_OVER = 2


def variants_of(backend: Backend, keyring: Keyring, items: list[Item], known: Key | None = None) -> Iterator[Key]:
    """Yields the variants of one key, the most recently used first.

    Each costs a read, except the one without observed factors if the key is `known`.
    """
    for own in names.by_variant(names.current(items, Kind.LAYER) + names.current(items, Kind.USED)).values():
        for layer in (item for item in own if item.kind == Kind.LAYER):
            if known and not layer.part.variant:
                yield known.with_observed({})
                break
            try:
                key = read_manifest(backend, keyring, layer.name).key
            except CacheError:
                continue
            if (key.id, key.variant) == (layer.part.rank or layer.key_id, layer.part.variant):
                yield key.shared if layer.part.rank else key
                break


def key_of(backend: Backend, keyring: Keyring, items: list[Item]) -> Key | None:
    """Returns the key in its latest variant. One with an unknown factor holds little, and gives way to an earlier."""
    latest = None
    for key in islice(variants_of(backend, keyring, items), _MOST_PASSED_OVER + 1):
        if not key.unknown:
            return key
        latest = latest or key
    return latest


def stored_key(backend: Backend, keyring: Keyring, key_id: str) -> Key | None:
    return key_of(backend, keyring, names.of_key(backend, key_id))
