"""Compaction and retention, as savers and `prune` run them. Both are safe beside any number of loads and saves."""

from contextlib import suppress

from msgspec import structs

from compilecache.api.outcomes import CacheError, StoreFigures
from compilecache.store import marker, names, retention
from compilecache.store.backends.interface import Backend
from compilecache.store.compaction import compact, may_need_compaction
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Kind
from compilecache.store.retention import Retention
from compilecache.store.shelf import Shelf

_CLOCK_KEY = "0" * 16


def after_save(shelf: Shelf, limits: Retention) -> bool:
    """Spares the saver's own key, which is in use whatever its size. Returns whether the store may have shrunk."""
    try:
        if compacted := may_need_compaction(shelf):
            compact(shelf)
    finally:
        expired = expire(shelf.backend, limits, shelf.key_id)
    return compacted or expired


def prune(backend: Backend, keyring: Keyring, limits: Retention) -> None:
    # Retention comes first, because a compacted layer is new and would make its key look recently used.
    expire(backend, limits)
    for key_id in retention.by_key(names.everything(backend)):
        compact(Shelf(backend, keyring, key_id, ranks=None))


def expire(backend: Backend, limits: Retention, spared_key: str = "") -> bool:
    # The time of a file that we have just made is the store's clock; ours may be hours off.
    clock = names.unique(spared_key or _CLOCK_KEY, 0, Kind.CLOCK)
    with suppress(CacheError):  # A full store must still be pruned by size.
        backend.mark(clock)
    try:
        items = names.everything(backend)
    finally:
        backend.delete(clock)
    now = next((item.blob.mtime for item in items if item.name == clock), None)
    doomed = retention.expendable(items, now, limits, spared_key)
    for item in doomed:
        backend.delete(item.name)
    return bool(doomed)


def survey(backend: Backend) -> StoreFigures:
    return structs.replace(retention.figures(names.everything(backend)), markers=marker.read(backend))
