"""Decides which local units a save publishes, and as which revision."""

import time

from msgspec import Struct, field, structs

from compilecache.agent.pack import Packer
from compilecache.agent.root import Ledger, Record
from compilecache.cache.scan import LocalUnit, Tree
from compilecache.cache.units import ancestors
from compilecache.cache.whole import is_whole
from compilecache.store.format import StoredUnit


class Selection(Struct):
    units: list[LocalUnit] = field(default_factory=list)
    revisions: list[int] = field(default_factory=list)
    unreadable: list[bytes] = field(default_factory=list)
    unfinished: int = 0


def select(
    root: bytes, tree: Tree, stored: dict[bytes, StoredUnit], ledger: Ledger, generation: int, quiet: float
) -> Selection:
    """Also brings the ledger up to date on units that turn out to equal their stored versions."""
    selection = Selection(unreadable=list(tree.unreadable))
    # A unit with a folder that cannot be listed may lack members.
    hidden = {folder + b"/" for folder in ancestors(tree.unreadable)}
    now = time.time_ns()
    for name in sorted(tree.units):
        unit = tree.units[name]
        revision = _new_revision(root, unit, stored.get(name), ledger, generation)
        if not revision or (hidden and not hidden.isdisjoint(_folders(unit))):
            continue
        try:
            if is_quiet(unit, now, quiet) and is_whole(root, unit, unit.rule.whole):
                selection.units.append(unit)
                selection.revisions.append(revision)
            else:
                selection.unfinished += 1
        except OSError:
            selection.unreadable.append(name)
    return selection


def is_quiet(unit: LocalUnit, now: int, quiet: float) -> bool:
    return not quiet or all(abs(now - entry.mtime) >= quiet * 1e9 for entry in unit.entries)


def _folders(unit: LocalUnit) -> set[bytes]:
    return {unit.name} | {entry.path + b"/" for entry in unit.entries}


def _new_revision(root: bytes, unit: LocalUnit, rival: StoredUnit | None, ledger: Ledger, generation: int) -> int:
    """Zero if the store is as well off without this unit."""
    record = ledger.get(unit.name)
    if not record:
        if rival and rival.fingerprint() == unit.fingerprint():
            ledger[unit.name] = Record(generation, rival.revision, rival.digest, rival.fingerprint())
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
    # Some frameworks touch or rewrite what they have only used.
    packer = Packer(root, [unit])
    packer.read_without_packing()
    if packer.digests() != [record.digest]:
        return True
    ledger[unit.name] = structs.replace(record, fingerprint=fingerprint)
    return False
