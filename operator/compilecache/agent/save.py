"""Publishes what a cache root holds and the store lacks, as a new layer."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from msgspec import structs

from compilecache.agent import ownership, ranks
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.pack import Offer, Packer
from compilecache.agent.publishing import Timing
from compilecache.agent.root import Ledger, Record
from compilecache.agent.selection import Selection, stored_versions
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cache.key import Key
from compilecache.cache.scan import Tree, scan
from compilecache.cache.units import Entry, tally
from compilecache.cache.writers import Writers
from compilecache.store import marker, merge, upkeep
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.writer import LayerWriter
from compilecache.store.space import SpaceWatch
from compilecache.support.quantities import counted, format_size
from compilecache.support.text import shown

_AT_REST = Timing()


class _NothingLeftError(Exception):
    """Every unit changed while it was being read."""


def save(cache: Cache, timing: Timing = _AT_REST) -> Result:
    """Leaves units that may still be unfinished for a later save."""
    return cache.reported(lambda: _save(cache, timing))


def tidy(cache: Cache, after: Result) -> bool:
    """Compaction and retention, if a save added a layer or had no room for one. Returns whether it freed any."""
    if after.status == "saved" or after.reason == Trouble.STORE_FULL:
        with suppress(CacheError, MemoryError):
            return Deadline("upkeep", cache.save_timeout).run(lambda: upkeep.after_save(cache.shelf, cache.retention))
    return False


def _save(cache: Cache, timing: Timing) -> Result:
    if cache.read_only:
        cause = "there is no key to sign with" if cache.keyring.only_reads else "the store is used read-only"
        return Result("skipped", message=cause)
    if not os.path.isdir(cache.root.path):
        raise CacheError(Trouble.LOCAL_ERROR, f"{cache.root} is not a folder")
    deadline = Deadline("save", cache.save_timeout)
    with cache.root.locked(deadline.remaining):
        return deadline.run(lambda: _publish(cache, timing, deadline))


def _publish(cache: Cache, timing: Timing, deadline: Deadline) -> Result:
    handed_over_at = ownership.join(cache)
    view = cache.shelf.view()
    damage = cache.shelf.remove_damaged(view)
    generation, items = view.generation, view.items
    ledger = cache.root.read_ledger(cache.ledger_scope)
    stored = stored_versions(merge.winners(view.layers), ledger, generation)
    del view  # Before the scan, which needs as much memory again.
    tree = scan(cache.root.path, cache.exclude)
    foreign = _drop_older(tree, handed_over_at, ledger) if handed_over_at else 0
    selection, folders = Selection(cache.root.path, tree, stored, ledger, generation), tree.folders
    graphs = ranks.graphs_in(tree)
    stored_graphs = graphs.intersection(stored)
    del tree, stored
    published: list[StoredUnit] = []
    writers = Writers(cache.root.path, ownership.own_file(cache))
    too_large = None
    try:
        for key, offers in ranks.by_key(cache, selection.offers):
            finished = selection.finished_units(offers, timing, writers, cache.clock.now())
            if not (units := _unless_only_folders(finished)):
                continue
            try:
                cache.check_limits(selection.total_size, selection.total_entries)  # It could not be loaded otherwise.
            except CacheError as error:  # Other ranks' kernels must not cost this one its graphs.
                too_large = too_large or error
                selection.withdraw(offers)
                continue
            layer = _NewLayer(cache, key, generation, tally(offer.unit for offer in offers).size)
            published += layer.publish(units, folders, deadline)
            selection.unreadable += layer.packer.unreadable
    finally:
        if cache.key.in_group:
            ranks.record_graphs(cache, generation, items, graphs, stored_graphs | {unit.name for unit in published})
    deadline.check()  # Past it, the root's lock is no longer ours.
    ledger |= {unit.name: Record.of(unit, generation) for unit in published}
    cache.root.write_ledger(cache.ledger_scope, ledger)
    if too_large:
        raise too_large
    return _result(published, selection, damage, foreign)


def _drop_older(tree: Tree, time: int, ledger: Ledger) -> int:
    """Takes out the units that another key has left in the root. Returns how many files those hold."""
    foreign = [u for u in tree.units.values() if u.name not in ledger and any(e.mtime <= time for e in u.entries)]
    for unit in foreign:
        del tree.units[unit.name]
    return tally(foreign).files


def _unless_only_folders(offers: Iterator[Offer]) -> Iterator[Offer] | None:
    """Empty folders ride along, but are not worth a layer."""
    first = []
    for offer in offers:
        first.append(offer)
        if offer.unit.files:
            return chain(first, offers)
    return None


class _NewLayer:
    def __init__(self, cache: Cache, key: Key, generation: int, size: int) -> None:
        self._cache = cache
        self._generation = generation
        self._size = size
        self._rank = key.id if key != key.shared else ""
        self._writer = LayerWriter(key, generation, cache.keyring)
        self.packer = Packer(cache.root.path, cache.confined)

    def publish(self, units: Iterator[Offer], folders: dict[bytes, Entry], deadline: Deadline) -> list[StoredUnit]:
        space = SpaceWatch.of_store(self._cache.backend, self._size)
        marker.ensure(self._cache.backend)
        try:
            self._cache.shelf.add(self._generation, deadline.each(self._chunks(units, folders, space)), self._rank)
        except _NothingLeftError:
            return []
        return self.packer.packed

    def _chunks(self, units: Iterator[Offer], folders: dict[bytes, Entry], space: SpaceWatch) -> Iterator[bytes]:
        advance = self._cache.progress("saving", self._size)
        yield self._writer.header()
        for frame in self.packer.frames(units):
            space.before_writing(frame.size, len(frame.data))
            yield self._writer.frame(frame)
            advance(frame.size)
        if not any(unit.files for unit in self.packer.packed):
            raise _NothingLeftError
        yield self._writer.footer(self.packer.packed, folders)


def _result(published: list[StoredUnit], selection: Selection, damage: list[CacheError], foreign: int) -> Result:
    size, files, _ = tally(published)
    notes = [f"saved {counted(files, 'file')} ({format_size(size)})" if files else "nothing new to save"]
    reason = ""
    if selection.unfinished:
        reasons = ", ".join(sorted(decision.value for decision in selection.unfinished))
        notes.append(f"left {counted(selection.unfinished.total(), 'unfinished unit')} ({reasons})")
    if foreign:
        notes.append(f"left out {counted(foreign, 'file')} that another key has used")
    if damage:
        notes.append(f"dropped {counted(len(damage), 'layer')}: {damage[0]}")
    if selection.unreadable:
        reason = Trouble.UNREADABLE_FILES
        paths = counted(len(set(selection.unreadable)), "path")
        notes.append(f"uid {os.getuid()} cannot read {paths}, such as {shown(min(selection.unreadable))}")
    result = Result("saved" if files else "skipped", files=files, bytes=size, message="; ".join(notes), reason=reason)
    return structs.replace(result, unfinished=selection.unfinished.total())
