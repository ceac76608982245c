"""Publishes what a cache root holds and the store lacks, as one new layer."""

import os
from collections.abc import Iterator
from contextlib import suppress

from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.pack import Packer
from compilecache.agent.root import Ledger, Record
from compilecache.agent.selection import Selection, select
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cache.scan import Tree, scan
from compilecache.store import merge, upkeep
from compilecache.store.format import StoredUnit
from compilecache.store.space import SpaceWatch
from compilecache.store.writer import LayerWriter
from compilecache.support.quantities import counted, format_size
from compilecache.support.text import shown


class _NothingLeftError(Exception):
    """Every unit changed while it was being read."""


def save(cache: Cache, *, quiet: float = 0) -> Result:
    """Leaves units that were written in the last `quiet` seconds for a later save."""
    return cache.reported(lambda: _save(cache, quiet))


def tidy(cache: Cache, after: Result) -> None:
    """Compaction and retention, if a save added a layer or had no room for one. The next such save tries again."""
    if after.status == "saved" or after.reason == Trouble.STORE_FULL:
        with suppress(CacheError, MemoryError):
            Deadline("upkeep", cache.save_timeout).run(lambda: upkeep.after_save(cache.shelf, cache.retention))


def _save(cache: Cache, quiet: float) -> Result:
    if cache.read_only:
        return Result("skipped", message="the store is used read-only")
    if not os.path.isdir(cache.root.path):
        raise CacheError(Trouble.LOCAL_ERROR, f"{cache.root} is not a folder")
    deadline = Deadline("save", cache.save_timeout)
    with cache.root.locked(deadline.remaining):
        ledger = cache.root.read_ledger(cache.ledger_scope)
        before = dict(ledger)
        result = deadline.run(lambda: _publish(cache, ledger, quiet, deadline))
        if ledger != before:
            cache.root.write_ledger(cache.ledger_scope, ledger)
    return result


def _publish(cache: Cache, ledger: Ledger, quiet: float, deadline: Deadline) -> Result:
    tree = scan(cache.root.path, cache.exclude)
    view = cache.shelf.view()
    damage = cache.shelf.remove_damaged(view)
    stored = merge.winners(view.layers)
    selection = select(cache.root.path, tree, stored, ledger, view.generation, quiet)
    published: list[StoredUnit] = []
    if any(unit.files for unit in selection.units):  # Empty folders ride along, but are not worth a layer.
        # On what a loader would restore, so that nothing is saved that could not be loaded.
        cache.check_limits((stored | {unit.name: unit for unit in selection.units}).values())
        with suppress(_NothingLeftError):
            cache.shelf.add(view.generation, deadline.each(_layer(cache, view.generation, tree, selection, published)))
    for unit in published:
        ledger[unit.name] = Record(view.generation, unit.revision, unit.digest, unit.fingerprint())
    return _result(published, selection, damage)


def _layer(
    cache: Cache, generation: int, tree: Tree, selection: Selection, published: list[StoredUnit]
) -> Iterator[bytes]:
    """The layer's bytes. By the last of them, `published` holds the units that made it in."""
    packer = Packer(cache.root.path, selection.units)
    writer = LayerWriter(cache.key, generation)
    space = SpaceWatch.of_store(cache.backend, sum(unit.size for unit in selection.units))
    yield writer.header()
    for frame in packer.frames():
        space.before_writing(frame.size, len(frame.data))
        yield writer.frame(frame)
    selection.unreadable += packer.unreadable
    start = 0
    for unit, revision, digest in zip(selection.units, selection.revisions, packer.digests(), strict=True):
        if digest:
            published.append(StoredUnit(unit.name, unit.entries, revision, digest, start))
        start += unit.size
    if not any(unit.files for unit in published):
        published.clear()
        raise _NothingLeftError
    yield writer.footer(published, tree.folders)


def _result(published: list[StoredUnit], selection: Selection, damage: list[CacheError]) -> Result:
    files, size = sum(unit.files for unit in published), sum(unit.size for unit in published)
    notes = [f"saved {counted(files, 'file')} ({format_size(size)})" if files else "nothing new to save"]
    reason = ""
    if selection.unfinished:
        notes.append(f"left {counted(selection.unfinished, 'unfinished unit')}")
    if damage:
        notes.append(f"dropped {counted(len(damage), 'layer')}: {damage[0]}")
    if selection.unreadable:
        reason = Trouble.UNREADABLE_FILES
        paths = counted(len(set(selection.unreadable)), "path")
        notes.append(f"uid {os.getuid()} cannot read {paths}, such as {shown(min(selection.unreadable))}")
    return Result("saved" if files else "skipped", files=files, bytes=size, message="; ".join(notes), reason=reason)
