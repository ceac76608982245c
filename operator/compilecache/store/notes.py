"""A key's note. Nothing is overwritten, so a writer adds a version and deletes those that it has read."""

from contextlib import suppress

import msgspec
from msgspec import structs

from compilecache.protocol.outcomes import MAX_WORKLOADS, CacheError, KeyNote
from compilecache.store import names
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.names import Item, Kind

_VERSIONS_READ, _MAX_SIZE = 8, 16 << 10
_SAME_TIME_WITHIN = 0.1  # A warm time this close to the note's is not written. Otherwise every pod would write one.


def read(backend: Backend, items: list[Item]) -> KeyNote:
    """Returns the note of the key that has these items. It is the union of the versions that pods left at once."""
    note = KeyNote()
    for version in _latest_versions(items):
        with suppress(VanishedError, ValueError, RecursionError):
            note = _merged(note, msgspec.json.decode(backend.read(version.name, 0, _MAX_SIZE), type=KeyNote))
    return note


def add(backend: Backend, items: list[Item], news: KeyNote, keeps_its_times: bool = False) -> KeyNote:
    """Adds to a key's note, and returns it as it is afterwards. A key without layers gets none.

    `keeps_its_times` is for a note from another store, whose pods may start at another pace.
    """
    generation, versions, old = names.newest_generation(items), _latest_versions(items), read(backend, items)
    if not names.current(items, Kind.LAYER):
        return old
    new = _merged(old, news)
    if keeps_its_times:
        new = _merged(new, old)
    if new != old or len(versions) > 1:
        backend.put(names.unique(items[0].key_id, generation, Kind.NOTE), [msgspec.json.encode(new)])
        with suppress(CacheError):
            for version in versions:
                backend.delete(version.name)
    return new


def _latest_versions(items: list[Item]) -> list[Item]:
    return sorted(names.current(items, Kind.NOTE), key=lambda item: item.blob.mtime)[-_VERSIONS_READ:]


def _merged(old: KeyNote, new: KeyNote) -> KeyNote:
    """Merges two notes. The first description stays, so that workloads that share a key do not keep rewriting it.

    So does the first cold time: a later cold pod has often been spared some of the work.
    """
    newcomers = tuple(name for name in new.workloads if name not in old.workloads)
    return structs.replace(
        old,
        workloads=(newcomers + old.workloads)[:MAX_WORKLOADS],
        image=old.image or new.image,
        hardware=old.hardware or new.hardware,
        cold_seconds=new.cold_seconds if old.cold_seconds is None else old.cold_seconds,
        compile_seconds=max(old.compile_seconds or 0, new.compile_seconds or 0) or None,  # It grows with each save.
        warm_seconds=_later_time(old.warm_seconds, new.warm_seconds),
    )


def _later_time(old: float | None, new: float | None) -> float | None:
    is_news = new is not None and (old is None or abs(new - old) > max(1, _SAME_TIME_WITHIN * old))
    return new if is_news else old
