"""Decides which local units a save publishes, and as which revision."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct, structs

from compilecache.agent.pack import Offer, Packer
from compilecache.agent.root import Ledger, Record
from compilecache.cache.scan import LocalUnit, Tree
from compilecache.cache.units import ancestors, tally
from compilecache.cache.whole import is_whole
from compilecache.store.layer.format import StoredUnit

_BATCH = 100  # Taking turns with the packer for every unit is measurably slower.


class Rival(Struct, gc=False):
    """What a saver needs of a stored unit. Keeping its entries too would double the saver's memory."""

    revision: int
    size: int
    entry_count: int
    record: Record | None  # Only for a unit that the ledger does not know.


def rivals(stored: dict[bytes, StoredUnit], ledger: Ledger, generation: int) -> dict[bytes, Rival]:
    return {
        name: Rival(u.revision, u.size, len(u.entries), None if name in ledger else Record.of(u, generation))
        for name, u in stored.items()
    }


class Selection:
    """Making one also brings the ledger up to date on units that turn out to equal their stored versions."""

    def __init__(self, root: bytes, tree: Tree, stored: dict[bytes, Rival], ledger: Ledger, generation: int) -> None:
        self._root = root
        self._news: list[Offer] = []
        self.unreadable = list(tree.unreadable)
        self.unfinished = 0
        # A unit with a folder that cannot be listed may lack members.
        hidden = {folder + b"/" for folder in ancestors(tree.unreadable)}
        kept = dict(stored)
        for name, unit in tree.units.items():
            revision = _new_revision(root, unit, stored.get(name), ledger, generation)
            if revision and not (hidden and not hidden.isdisjoint(_folders(unit))):
                record = ledger.get(name)
                unused = record and record.age and revision == record.revision and not was_read(root, unit)
                self._news.append(Offer(unit, revision, record.age if record and unused else 0))
                kept.pop(name, None)
        self.new_size, _, new_entries = tally(offer.unit for offer in self._news)
        # What a loader would restore afterwards.
        self.total_size = self.new_size + sum(rival.size for rival in kept.values())
        self.total_entries = new_entries + sum(rival.entry_count for rival in kept.values())

    def finished_units(self, quiet: float) -> Iterator[Offer]:
        """They are checked as they are asked for, so that the checks overlap the packing."""
        now = time.time_ns()
        for batch in _batches(self._news):
            yield from [offer for offer in batch if self._is_finished(offer.unit, now, quiet)]

    def _is_finished(self, unit: LocalUnit, now: int, quiet: float) -> bool:
        try:
            finished = is_quiet(unit, now, quiet) and is_whole(self._root, unit, unit.rule.whole)
        except OSError:
            self.unreadable.append(unit.name)
            return False
        self.unfinished += not finished
        return finished


def _batches(offers: list[Offer]) -> Iterator[list[Offer]]:
    """Kernels of a like size tend to be alike, and as neighbours they compress better and sooner.

    Large and small take turns, since small files keep the reader busy and large ones the compressors.
    """
    frameworks: dict[bytes, list[Offer]] = defaultdict(list)  # Kept apart, since a load may want only some.
    for offer in sorted(offers, key=lambda offer: (offer.unit.size, offer.unit.name)):
        frameworks[offer.unit.name.partition(b"/")[0]].append(offer)
    for by_size in frameworks.values():
        batches = deque(by_size[first : first + _BATCH] for first in range(0, len(by_size), _BATCH))
        while batches:
            yield batches.pop() if len(batches) % 2 else batches.popleft()


def is_quiet(unit: LocalUnit, now: int, quiet: float) -> bool:
    return not quiet or all(abs(now - entry.mtime) >= quiet * 1e9 for entry in unit.entries)


def was_read(root: bytes, unit: LocalUnit) -> bool:
    """Since it was restored, which sets a file's access time to its mtime. Never true on a noatime mount."""
    try:
        return any(os.lstat(b"%s/%s" % (root, e.path)).st_atime_ns != e.mtime for e in unit.entries if e.size)
    except OSError:
        return False


def _folders(unit: LocalUnit) -> set[bytes]:
    return {unit.name} | {entry.path + b"/" for entry in unit.entries}


def _new_revision(root: bytes, unit: LocalUnit, rival: Rival | None, ledger: Ledger, generation: int) -> int:
    """Zero if the store is as well off without this unit."""
    record = ledger.get(unit.name)
    if not record:
        if rival and rival.record and rival.record.fingerprint == unit.fingerprint():
            ledger[unit.name] = rival.record
        return 0 if rival else 1
    if record.generation < generation:
        return 0  # The key was started afresh to be rid of files like this one.
    if rival and (rival.revision > record.revision or unit.rule.write_once):
        return 0
    revision = record.revision + _has_changed(root, unit, record, ledger)
    return 0 if rival and rival.revision >= revision else revision


def _has_changed(root: bytes, unit: LocalUnit, record: Record, ledger: Ledger) -> bool:
    fingerprint = unit.fingerprint()
    if fingerprint == record.fingerprint:
        return False
    if Packer(root).digest_of(unit) != record.digest:  # Some frameworks touch or rewrite what they have only used.
        return True
    ledger[unit.name] = structs.replace(record, fingerprint=fingerprint)
    return False
