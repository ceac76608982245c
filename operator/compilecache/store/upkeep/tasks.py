"""Compaction and retention, as savers and `prune` run them. Both are safe beside any number of loads and saves."""

from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec import structs

from compilecache.protocol.outcomes import CacheError, KeyFigures, StoreFigures
from compilecache.store import catalog, identity, names, notes
from compilecache.store.backends.interface import Backend
from compilecache.store.catalog import Catalog
from compilecache.store.key_folder import KeyFolder
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.store.stored_keys import key_of
from compilecache.store.upkeep import retention
from compilecache.store.upkeep.compaction import compact, may_need_compaction
from compilecache.store.upkeep.retention import Retention

_CLOCK_KEY = "0" * 16
_LIST_ALL_EVERY = 6 * 3600.0  # Where there is a catalog. That finds leftovers, and the keys of the first release.
_EVICTED_AT_ONCE = 8


def after_save(key_folder: KeyFolder, limits: Retention, is_too_large: bool = False) -> bool:
    """Compacts the saver's key, and applies retention to the others.

    Returns whether the store's figures may have changed.
    """
    try:
        if compacted := is_too_large or may_need_compaction(key_folder.items()):
            # Reading the store's clock raises if deletes are denied. A compaction could then free nothing.
            _listed_with_the_time(key_folder.backend, key_folder.key_id, list)
            compact(key_folder, thorough=is_too_large, is_full=is_too_large)
    finally:
        has_changed = (
            _expire_by_catalog(key_folder, limits)
            if key_folder.backend.is_fuse_mount()
            else expire(key_folder.backend, limits, key_folder.key_id)
        )
    return compacted or has_changed


def prune(backend: Backend, keyring: Keyring, limits: Retention) -> None:
    # Retention comes first, because a compacted layer is new and would make its key look recently used.
    expire(backend, limits)
    errors = []
    for key_id in names.by_key(names.everything(backend)):
        try:
            compact(KeyFolder(backend, keyring, key_id, parts=None), thorough=True)
        except CacheError as error:  # The other keys may still shrink.
            errors.append(error)
    catalog.discard(backend)
    if errors:
        raise errors[0]


def expire(backend: Backend, limits: Retention, spared_key: str = "") -> bool:
    items, now = _listed_with_the_time(backend, spared_key or _CLOCK_KEY, lambda: names.everything(backend))
    return len(_apply(backend, items, now, limits, spared_key)) < len(items)


def store_figures(backend: Backend, described: Collection[str] | None = ()) -> StoreFigures:
    """Returns the store's size and recent keys. It reads the notes of the keys in `described`; None means all."""
    known = catalog.read(backend)[0] if backend.is_fuse_mount() else None
    listed = {} if known else names.by_key(names.everything(backend))
    known = known or Catalog(0)
    for key_id, items in listed.items():
        known.update(key_id, items)

    def with_note(each: KeyFigures) -> KeyFigures:
        if described is not None and each.key not in described:
            return each
        return structs.replace(each, note=notes.read(backend, listed.get(each.key) or names.of_key(backend, each.key)))

    figures = known.figures()
    return structs.replace(figures, markers=identity.read(backend), recent=tuple(map(with_note, figures.recent or ())))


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


def _expire_by_catalog(key_folder: KeyFolder, limits: Retention) -> bool:
    """Applies retention without listing the whole store. It lists our own key, and those that are next to go."""
    backend = key_folder.backend
    known, versions = catalog.read(backend)
    own, now = _listed_with_the_time(backend, key_folder.key_id, lambda: names.of_key(backend, key_folder.key_id))
    if known and now and 0 <= now - known.listed_at < _LIST_ALL_EVERY:
        listed = {key_folder.key_id: _apply(backend, own, now, Retention())}
        known.update(key_folder.key_id, listed[key_folder.key_id])
        _evict_oldest(backend, known, now, limits, key_folder.key_id)
    else:
        listed = names.by_key(_apply(backend, names.everything(backend), now, limits, key_folder.key_id))
        known = Catalog(
            now or 0, {key: summary for key, summary in known.keys.items() if key in listed} if known else {}
        )
        for key_id, items in listed.items():
            known.update(key_id, items)
    for key_id in listed.keys() & known.by_use()[: catalog.KEYS_DESCRIBED]:
        if not known.keys[key_id].factors and (key := key_of(backend, Keyring(), listed[key_id])):
            known.keys[key_id].factors = key.factors
    catalog.write(backend, known, versions)
    return True


def _evict_oldest(backend: Backend, known: Catalog, now: float, limits: Retention, spared_key: str) -> None:
    """Drops keys until the store is within its limits.

    A load leaves no trace in the catalog, so a key goes only if its own listing shows no later use.
    """
    for _ in range(_EVICTED_AT_ONCE):
        if not (oldest := next((key_id for key_id in reversed(known.by_use()) if key_id != spared_key), None)):
            return
        last_use = known.keys[oldest].last_use
        too_big = limits.max_size is not None and known.size > limits.max_size
        if not (too_big or (limits.max_age is not None and now - last_use > limits.max_age)):
            return
        known.update(oldest, items := names.of_key(backend, oldest))
        if oldest in known.keys and known.keys[oldest].last_use <= last_use + 1:  # A mount may round a time later.
            known.update(oldest, _apply(backend, items, now, Retention(max_size=0)))
