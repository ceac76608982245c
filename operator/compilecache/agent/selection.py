"""Decides which local units a save publishes, and as which revision."""

import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct, structs

from compilecache.agent import relocation
from compilecache.agent.pack import Offer, Packer
from compilecache.agent.root import Ledger, Record
from compilecache.cache.frameworks import SQLITE_JOURNALS
from compilecache.cache.scan import LocalUnit, Tree
from compilecache.cache.units import Unit, ancestors, tally
from compilecache.cache.whole import is_whole
from compilecache.cache.writers import Writers
from compilecache.store.layer.format import StoredUnit

QUIET = 3.0
_BLIND_QUIET = 30.0  # Where we cannot see whether a file is still open.
_BATCH = 100  # Taking turns with the packer for every unit is measurably slower.


class Timing(Struct, frozen=True):
    """How long a unit must have gone without a write."""

    quiet: float = 0
    running: bool = False  # The compilers may be at work. Then a unit with no check of its own needs longer.


class Rival(Struct, gc=False):
    """What a saver needs of a stored unit. Keeping its entries too would double the saver's memory."""

    revision: int
    size: int
    entry_count: int
    filled_files: int
    record: Record | None  # Only for a unit that the ledger does not know.


def rivals(stored: dict[bytes, StoredUnit], ledger: Ledger, generation: int) -> dict[bytes, Rival]:
    def rival(unit: StoredUnit) -> Rival:
        record = None if unit.name in ledger else Record.of(unit, generation)
        return Rival(unit.revision, unit.size, len(unit.entries), _filled_files(unit), record)

    return {name: rival(unit) for name, unit in stored.items()}


class Selection:
    """Making one also brings the ledger up to date on units that turn out to equal their stored versions."""

    def __init__(self, root: bytes, tree: Tree, stored: dict[bytes, Rival], ledger: Ledger, generation: int) -> None:
        self._root = root
        self.unreadable = list(tree.unreadable)
        self.unfinished = 0
        # A unit with a folder that cannot be listed may lack members.
        hidden = {folder + b"/" for folder in ancestors(tree.unreadable)}
        offers = []
        for name, unit in tree.units.items():
            revision = _new_revision(root, unit, stored.get(name), ledger, generation)
            if not revision or (hidden and not hidden.isdisjoint(_folders(unit))):
                continue
            if name in stored and _was_emptied(unit, stored[name]):
                self.unfinished += 1
                continue
            record = ledger.get(name)
            unused = record and record.age and revision == record.revision and not was_read(root, unit)
            offers.append(Offer(unit, revision, record.age if record and unused else 0))
        self._news = _within_reach(offers, tree, ledger)
        self.new_size, _, new_entries = tally(offer.unit for offer in self._news)
        # What a loader would restore afterwards.
        replaced = {offer.unit.name for offer in self._news}
        kept = [rival for name, rival in stored.items() if name not in replaced]
        self.total_size = self.new_size + sum(rival.size for rival in kept)
        self.total_entries = new_entries + sum(rival.entry_count for rival in kept)

    def finished_units(self, timing: Timing, writers: Writers) -> Iterator[Offer]:
        """They are checked as they are asked for, so that the checks overlap the packing."""
        now = time.time_ns()
        for batch in _batches(self._news):
            yield from [offer for offer in batch if self._is_finished(offer.unit, now, timing, writers)]

    def _is_finished(self, unit: LocalUnit, now: int, timing: Timing, writers: Writers) -> bool:
        try:
            finished = _is_at_rest(unit, now, timing, writers) and is_whole(self._root, unit, unit.rule.whole)
        except OSError:
            self.unreadable.append(unit.name)
            return False
        self.unfinished += not finished
        return finished


def _is_at_rest(unit: LocalUnit, now: int, timing: Timing, writers: Writers) -> bool:
    """No check tells whether every rank has added its file to a set, so a set waits like a unit without one."""
    if unit.rule.whole and not unit.rule.by_agreement:
        return is_quiet(unit, now, timing.quiet)
    if not is_quiet(unit, now, max(timing.quiet, QUIET if timing.running else 0)):
        return False
    is_open = writers.at_work_on(unit)
    if is_open is None:
        return not timing.running or is_quiet(unit, now, _BLIND_QUIET)
    return not is_open


def _was_emptied(unit: Unit, rival: Rival) -> bool:
    """What a writer leaves that is killed, or runs out of disk, just after it has opened a file to rewrite it."""
    empty = (entry.path for entry in unit.entries if stat.S_ISREG(entry.mode) and not entry.size)
    return any(not path.endswith(SQLITE_JOURNALS) for path in empty) and _filled_files(unit) < rival.filled_files


def _filled_files(unit: Unit) -> int:
    return len([entry for entry in unit.entries if entry.size])


def _within_reach(offers: list[Offer], tree: Tree, ledger: Ledger) -> list[Offer]:
    """Leaves out what was inherited into a folder that vLLM does not use under this key."""
    in_use = relocation.folders_in_use(tree.units.values(), ledger)
    if all(in_use.values()):
        return offers
    has_own_work = any(o.unit.files and not (o.unit.name in ledger and ledger[o.unit.name].age) for o in offers)
    if not (any(in_use.values()) or has_own_work):
        return []  # It has yet to choose one. Until then the key stays empty, so that other pods inherit too.
    return [offer for offer in offers if in_use.get(relocation.split(offer.unit.name)[0], True)]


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
