"""Brings one source's units into a cache root. Loads, inheritance, ranks, live sharing and healing all use it."""

import os
import stat
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct, structs

from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.load.stage import Staged, Stager
from compilecache.engine.load.unpack import folders_of, permissions
from compilecache.engine.root import Origin, Record, moves
from compilecache.frameworks.rules import Rules
from compilecache.frameworks.scan import Tree
from compilecache.frameworks.units import Entry, short_hash, totals
from compilecache.keys import reuse
from compilecache.keys.key import Key
from compilecache.keys.reuse import Difference, Policy
from compilecache.protocol.outcomes import ErrorReason, Result
from compilecache.store import merge
from compilecache.store.inheritance import without_stale_units
from compilecache.store.key_folder import KeyFolder
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.support.quantities import counted, format_size


class Source(Struct, frozen=True):
    """Where units may come from, and what the rule of reuse needs to know about that."""

    key: Key
    folder: KeyFolder
    difference: Difference
    policy: Policy
    is_own: bool = False
    changing: str = ""  # A factor in which alone several stored keys differ from ours.

    @classmethod
    def own(cls, cache: Cache, policy: Policy) -> "Source":
        return cls(cache.key, cache.key_folder, cache.uncertainty, policy, is_own=True)

    @property
    def is_inherited(self) -> bool:
        """Whether its units were built for another workload, or another version of ours."""
        return bool(self.difference.relevant) and not self.is_own

    def usable(self, units: Units, rules: Rules) -> tuple[Units, Counter[str]]:
        """Returns the units that may be used, and how many files may not, by the reason."""
        differs, policy = self.difference, self.policy
        if not (differs.names or differs.relevant or policy.has_other_ranks or policy.is_compiling):
            return units, Counter()  # Finding each unit's rule would take a tenth of a load.
        if "accelerator" in differs.names and reuse.holds_gpu_code(units.values()):
            differs = differs.with_the_accelerator()
        usable, withheld = {}, Counter[str]()
        for name, unit in units.items():
            if reason := reuse.refusal(unit, rules.of(unit), differs, policy):
                withheld[reason.value] += unit.files
            else:
                usable[name] = unit
        return usable, +withheld


class Restored(Struct):
    source: Source
    staged: Staged
    is_a_find: bool  # The source has something for us, although the root may have had it already.
    withheld: dict[str, int]

    def result(self, verb: str) -> Result:
        return structs.replace(described(self.staged, verb), withheld=self.withheld)


def restore(
    cache: Cache,
    source: Source,
    deadline: Deadline,
    *,
    generation: int = 0,
    replace: bool = False,
    beside_a_model: bool = False,
    skip: Collection[str] = (),
) -> Restored:
    """Adds what the source has, the rule allows and the root lacks. Hold the root's lock.

    `generation` is that of our own key, if the source is another. `skip` are layers that have been read already.
    """
    is_a_find, withheld = False, Counter[str]()
    local = Tree() if replace else cache.root.scan_with_seeds()

    def pick(units: Units) -> Units:
        nonlocal is_a_find, withheld
        usable, withheld = source.usable(units, cache.root.rules)
        usable = without_stale_units(usable) if source.is_inherited else usable
        is_a_find = any(unit.files for unit in usable.values())
        return _not_begun(cache, usable, local) if beside_a_model else usable

    with moves.staging_area(cache.root) as folder:
        stager = Stager(cache, local, folder, deadline)
        staged = deadline.run(lambda: stager.stage(source.folder, pick, skip))
        if beside_a_model and staged.units:
            _unstage_what_was_begun(stager, staged)
        if is_a_find:
            _commit(stager, staged, generation or staged.view.generation, source, replace)
    return Restored(source, staged, is_a_find, dict(withheld))


def described(staged: Staged, verb: str) -> Result:
    size, files, _ = totals(staged.units)
    message = f"{verb} {counted(files, 'file')} ({format_size(size)})" if files else "every file is here already"
    contents = short_hash(b"".join(sorted(unit.digest for unit in staged.units)))
    generation = staged.view.generation
    result = Result("loaded", files=files, bytes=size, message=message, generation=generation, contents=contents)
    if not staged.left_out:
        return result
    note = f"left out {format_size(staged.left_out)} that would pass the size cap"
    return result.with_note(note, ErrorReason.TOO_LARGE)


def _not_begun(cache: Cache, units: Units, local: Tree) -> Units:
    wanted = {name: unit for name, unit in units.items() if not local.has_begun(name)}
    if wanted:
        size, _, entries = totals([*wanted.values(), *local.units.values()])
        cache.check_limits(size, entries)
    return wanted


def _unstage_what_was_begun(stager: Stager, staged: Staged) -> None:
    local = stager.cache.root.scan_with_seeds()
    for unit in (unit for unit in staged.units if local.has_begun(unit.name)):
        _unstage(stager.folder, unit)
    staged.units = [unit for unit in staged.units if not local.has_begun(unit.name)]


def _unstage(folder: bytes, unit: StoredUnit) -> None:
    for entry in unit.entries:
        if not stat.S_ISDIR(entry.mode):
            with suppress(FileNotFoundError):
                os.unlink(b"%s/%s" % (folder, entry.path))


def _commit(stager: Stager, staged: Staged, generation: int, source: Source, replace: bool) -> None:
    """Moves the staged units into the root, and records them in its ledger."""
    cache = stager.cache
    (moves.replace if replace else moves.add_missing)(stager.folder, cache.root)
    # Folders come last: moving things in changes a folder's time, and its own mode may forbid the move.
    known = merge.folders(staged.view.layers)
    known |= {e.path: e for unit in staged.units for e in unit.entries if stat.S_ISDIR(e.mode)}
    for path in sorted(folders_of(staged.units) - stager.local.folders.keys(), reverse=True):
        folder = known.get(path) or Entry(path, stat.S_IFDIR | 0o755, 0)
        with suppress(OSError):
            os.utime(b"%s/%s" % (cache.root.path, path), ns=(folder.mtime, folder.mtime))
            os.chmod(b"%s/%s" % (cache.root.path, path), permissions(folder, cache.settings.any_uid))
    ledger = {} if replace else cache.read_ledger()
    origin = Origin.PICKED_UP if source.policy.is_compiling else Origin.LOADED
    for unit in staged.units:
        record = Record.of(unit, generation, origin)
        ledger[unit.name] = record.inherited() if source.is_inherited else record
    cache.write_ledger(ledger)
