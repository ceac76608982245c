"""Keeps a store small. Each saver tends its own key, and one keeper lists all keys and applies retention.

All of it is safe beside any number of loads and saves.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from compilecache.protocol.outcomes import CacheError
from compilecache.protocol.settings import Retention
from compilecache.store import catalog, names
from compilecache.store.backends.interface import Backend
from compilecache.store.key_folder import KeyFolder
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.store.upkeep import retention
from compilecache.store.upkeep.compaction import compact, may_need_compaction

LIST_ALL_EVERY = 300.0
_CLOCK_KEY = "0" * 16


def tend_key(key_folder: KeyFolder, is_too_large: bool = False) -> None:
    """Removes a key's leftovers and old variants, and compacts it."""
    backend, key_id = key_folder.backend, key_folder.key_id
    # This raises if deletes are denied. A compaction could then free nothing.
    items, now = _listed_with_the_time(backend, key_id, lambda: names.of_key(backend, key_id, key_folder.ranks))
    _apply(backend, items, now, Retention())
    if is_too_large or may_need_compaction(key_folder.items()):
        compact(key_folder, thorough=is_too_large)


def keep_store(backend: Backend, limits: Retention, now: float, spared_key: str | None = None) -> list[Item]:
    """Applies retention to the whole store, and returns what is left. By default it spares the key last saved to."""
    items, stores_time = _listed_with_the_time(backend, _CLOCK_KEY, lambda: names.everything(backend))
    if spared_key is None:
        layers = (item for item in items if item.kind == Kind.LAYER)
        spared_key = latest.key_id if (latest := max(layers, key=lambda item: item.blob.mtime, default=None)) else ""
    left = _apply(backend, items, stores_time, limits, spared_key)
    catalog.rebuild(backend, left, now)
    return left


def wants_keeping(backend: Backend, now: float) -> bool:
    """Whether a saver that knows of no keeper should stand in. In a large store, one does so every few minutes."""
    known = catalog.read(backend)
    return not known or len(known.recent) < catalog.MOST_KEYS or abs(now - known.listed_at) > LIST_ALL_EVERY


def prune(backend: Backend, keyring: Keyring, limits: Retention) -> None:
    errors = []
    # Retention comes first, because a compacted layer is new and would make its key look recently used.
    for key_id, items in names.by_key(keep_store(backend, limits, time.time(), spared_key="")).items():
        try:
            compact(KeyFolder(backend, keyring, key_id, parts=None, ranks=names.ranks_in(items)), thorough=True)
        except CacheError as error:  # The other keys may still shrink.
            errors.append(error)
    if errors:
        raise errors[0]


def _listed_with_the_time(
    backend: Backend, key_id: str, listing: Callable[[], list[Item]]
) -> tuple[list[Item], float | None]:
    """Returns a listing and the store's time, which it reads from a file that it has just made.

    Our clock may be hours off.
    """
    clock = names.unique(key_id, 0, Kind.CLOCK)
    with suppress(CacheError):  # A full store must still be pruned by size.
        backend.mark(clock)
    try:
        items = listing()
    finally:
        backend.delete(clock)
    now = next((item.blob.mtime for item in items if item.name == clock), None)
    return [item for item in items if item.name != clock], now


def _apply(
    backend: Backend, items: list[Item], now: float | None, limits: Retention, spared_key: str = ""
) -> list[Item]:
    """Deletes what retention does not keep, and returns the other items."""
    to_delete = dict.fromkeys(retention.items_to_delete(items, now, limits, spared_key))
    for item in to_delete:
        backend.delete(item.name)
    return [item for item in items if item not in to_delete]
