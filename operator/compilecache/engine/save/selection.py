"""Gathers the facts on each local unit, and keeps those units that a save is to publish."""

import math
import stat
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct, structs

from compilecache.engine import ranks, relocation
from compilecache.engine.cache import Cache
from compilecache.engine.root import Ledger, Origin, Record, is_inherited
from compilecache.engine.save.pack import Candidate, Packer
from compilecache.engine.save.publishing import AT_REST, Decision, Timing, UnitFacts, decide
from compilecache.frameworks.declarations import GRAPH_SETS, SQLITE_JOURNALS
from compilecache.frameworks.scan import LocalUnit, Tree
from compilecache.frameworks.units import Unit, ancestors
from compilecache.frameworks.whole import is_whole
from compilecache.frameworks.writers import Writers
from compilecache.store import merge, shedding
from compilecache.store.key_folder import View
from compilecache.store.layer.format import StoredUnit

_BATCH = 100  # Taking turns with the packer for every unit is measurably slower.


class StoredVersion(Struct, gc=False):
    """What a saver needs of a stored unit. Keeping its entries too would double the saver's memory."""

    revision: int
    size: int
    entry_count: int
    filled_files: int
    round: int
    is_retired: bool
    record: Record | None  # Only for a unit that the ledger does not know.


def stored_versions(view: View, ledger: Ledger) -> dict[bytes, StoredVersion]:
    def version(unit: StoredUnit) -> StoredVersion:
        record = None if unit.name in ledger else Record.of(unit, view.generation)
        sizes = unit.size, len(unit.entries), _filled_files(unit)
        return StoredVersion(unit.revision, *sizes, unit.round, unit.name not in current, record)

    current = shedding.current_units(view.layers)
    return {name: version(unit) for name, unit in merge.winners(view.layers).items()}


class Selection:
    """The units that a save may publish.

    Making one also updates the ledger for the units that the store has already.
    """

    def __init__(
        self, cache: Cache, tree: Tree, stored: dict[bytes, StoredVersion], ledger: Ledger, generation: int
    ) -> None:
        self._root, self._in_group = cache.root.path, cache.key.in_group
        self._latest_round = max((version.round for version in stored.values()), default=0)
        loaded = (record.round for record in ledger.values() if record.origin == Origin.LOADED)
        self._own_round = max(loaded, default=shedding.FOR_GOOD - 1) + 1
        self._ledger = ledger
        self._has_ranks = cache.settings.has_ranks
        self._graphs = ranks.graphs_among(tree.units.values()) if self._has_ranks else []
        self._facts: dict[bytes, UnitFacts] = {}  # Of the candidates.
        self.unreadable = list(tree.unreadable)
        self.unfinished = Counter[Decision]()
        unlisted = {folder + b"/" for folder in ancestors(tree.unreadable)}
        candidates = []
        for name, unit in tree.units.items():
            facts = self._first_facts(unit, stored.get(name), generation)
            facts.is_listed = not unlisted or unlisted.isdisjoint(_folders(unit))
            if self._counted(decide(facts, AT_REST)):
                self._facts[name] = facts
                age, added_in = self._age(unit, facts), self._round(unit, facts)
                candidates.append(Candidate(unit, facts.revision, age, added_in, unit.size))
        self.candidates = _without_unused_vllm_folders(candidates, tree, ledger)
        # What a loader would restore afterwards.
        replaced = {candidate.unit.name for candidate in self.candidates}
        kept = [version for name, version in stored.items() if not (name in replaced or version.is_retired)]
        self.total_size = sum(candidate.size for candidate in self.candidates) + sum(version.size for version in kept)
        self.total_entries = _entry_count(self.candidates) + sum(version.entry_count for version in kept)

    def finished_units(
        self, candidates: list[Candidate], timing: Timing, writers: Writers, now: float
    ) -> Iterator[Candidate]:
        """Yields the candidates that are ready.

        They are checked as they are asked for, so the checks overlap the packing.
        """
        if self._has_ranks:
            together = [candidate for candidate in candidates if ranks.is_built_together(candidate.unit)]
            candidates = [candidate for candidate in candidates if not ranks.is_built_together(candidate.unit)]
            has_settled = ranks.have_settled(self._graphs, timing.settled_at, now)
            if has_settled and all(self._is_finished(each.unit, timing, writers, now) for each in together):
                yield from together
            elif together:
                self.unfinished[Decision.RANKS_AT_WORK] += len(together)
        for batch in _batches(candidates):
            yield from [candidate for candidate in batch if self._is_finished(candidate.unit, timing, writers, now)]

    def withdraw(self, candidates: list[Candidate]) -> None:
        self.total_size -= sum(candidate.size for candidate in candidates)
        self.total_entries -= _entry_count(candidates)

    def _first_facts(self, unit: LocalUnit, stored: StoredVersion | None, generation: int) -> UnitFacts:
        is_retired = bool(stored and stored.is_retired)
        if stored and stored.record and (is_retired or self._outdates(unit, stored)):
            # We had to compile it again, so our version stays for good.
            self._ledger[unit.name] = Record.never_stored(generation, stored.revision)
        elif stored and stored.record:
            # We compiled what another pod has published. Without a record, we would publish ours after a purge.
            is_same = stored.record.fingerprint == unit.fingerprint()
            self._ledger[unit.name] = stored.record if is_same else Record.never_stored(generation)
        facts = UnitFacts(generation, self._ledger.get(unit.name), stored.revision if stored else 0)
        facts.write_once = unit.rule.write_once and not is_retired
        # No check tells whether every rank has added its file to a set.
        facts.checks_itself = bool(unit.rule.whole) and not unit.rule.tuned_by_all_ranks
        if facts.record and decide(facts, AT_REST).publishes:
            facts.has_changed = self._has_changed(unit, facts.record)
            facts.was_dropped = not stored and shedding.is_retired(facts.record.round, self._latest_round)
            facts.was_emptied = bool(stored and _was_emptied(unit, stored))
        return facts

    def _outdates(self, unit: LocalUnit, stored: StoredVersion) -> bool:
        """Whether a rank's graph has other shapes than the stored one, and so than the other ranks' new ones."""
        return self._in_group and ranks.is_built_together(unit) and len(unit.entries) != stored.entry_count

    def _is_finished(self, unit: LocalUnit, timing: Timing, writers: Writers, now: float) -> bool:
        facts = self._facts.pop(unit.name)
        facts.quiet_for = unit.quiet_for(now) if timing.quiet or timing.running else math.inf
        facts.is_unobserved = any(timing.observed_at < entry.mtime / 1e9 <= now for entry in unit.entries)
        facts.is_open = False if facts.checks_itself else writers.at_work_on(unit)
        decision = decide(facts, timing)
        try:
            if decision.publishes and not is_whole(self._root, unit, unit.rule.whole):
                facts.is_whole = False
                decision = decide(facts, timing)
        except OSError:
            self.unreadable.append(unit.name)
            return False
        return self._counted(decision)

    def _counted(self, decision: Decision) -> bool:
        """Counts an unfinished unit, and returns whether the decision is to publish."""
        if decision.is_unfinished:
            self.unfinished[decision] += 1
        return decision.publishes

    def _has_changed(self, unit: LocalUnit, record: Record) -> bool:
        fingerprint = unit.fingerprint()
        if fingerprint == record.fingerprint:
            return False
        if Packer(self._root).digest_of(unit) != record.digest:  # Some frameworks touch or rewrite what they only use.
            return True
        self._ledger[unit.name] = structs.replace(record, fingerprint=fingerprint)
        return False

    def _round(self, unit: LocalUnit, facts: UnitFacts) -> int:
        if unit.framework == GRAPH_SETS.name:  # A run loads one at most, so it would not see how many there are.
            return self._latest_round + 1
        if self._in_group and ranks.is_built_together(unit):  # Losing one would cost every rank all of its own.
            return shedding.FOR_GOOD
        return facts.record.round if facts.record else self._own_round

    def _age(self, unit: LocalUnit, facts: UnitFacts) -> int:
        """Returns the age to publish. An inherited unit keeps its age until it is read or changed."""
        record = facts.record
        return record.age if record and record.age and not (facts.has_changed or unit.was_read(self._root)) else 0


def _entry_count(candidates: list[Candidate]) -> int:
    return sum(len(candidate.unit.entries) for candidate in candidates)


def _was_emptied(unit: Unit, stored: StoredVersion) -> bool:
    """Whether a stored file is now empty, as a writer leaves it that is killed or runs out of disk."""
    empty = (entry.path for entry in unit.entries if stat.S_ISREG(entry.mode) and not entry.size)
    return any(not path.endswith(SQLITE_JOURNALS) for path in empty) and _filled_files(unit) < stored.filled_files


def _filled_files(unit: Unit) -> int:
    return len([entry for entry in unit.entries if entry.size])


def _without_unused_vllm_folders(candidates: list[Candidate], tree: Tree, ledger: Ledger) -> list[Candidate]:
    """Leaves out what was inherited into a folder that vLLM does not use under this key."""
    in_use = relocation.folders_in_use(tree.units.values(), ledger)
    if all(in_use.values()):
        return candidates
    has_own_work = any(o.unit.files and not is_inherited(o.unit.name, ledger) for o in candidates)
    if not (any(in_use.values()) or has_own_work):
        return []  # vLLM has yet to choose one. Until then the key stays empty, so that other pods inherit too.
    return [candidate for candidate in candidates if in_use.get(relocation.split(candidate.unit.name)[0], True)]


def _batches(candidates: list[Candidate]) -> Iterator[list[Candidate]]:
    """Yields the candidates in the order in which they are packed.

    Kernels of a like size tend to be alike, and as neighbours they compress better and sooner. Batches of large and of
    small ones alternate, since small files keep the reader busy and large ones the compressors.
    """
    frameworks: dict[str, list[Candidate]] = defaultdict(list)  # Kept apart, since a load may want only some.
    for candidate in sorted(candidates, key=attrgetter("size", "unit.name")):
        frameworks[candidate.unit.framework].append(candidate)
    for by_size in frameworks.values():
        batches = deque(by_size[first : first + _BATCH] for first in range(0, len(by_size), _BATCH))
        while batches:
            yield batches.pop() if len(batches) % 2 else batches.popleft()


def _folders(unit: LocalUnit) -> set[bytes]:
    return {unit.name} | {entry.path + b"/" for entry in unit.entries}
