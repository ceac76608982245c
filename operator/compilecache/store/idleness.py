"""Which of a key's units are worth keeping.

Pods say which of the restored units they have read. Each layer holds such votes, and a unit's
idleness is their sum, so the order of layers does not matter.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from xxhash import xxh3_64_intdigest

from compilecache.frameworks.rules import Rules
from compilecache.store.layer.format import StoredUnit

Idleness = dict[int, int]  # By `id_of` a unit's name.

UNREAD, READ = 1, -8
IDLE = 8  # From here on, a unit may be dropped.
DROPPED = 1 << 20  # Tells running pods that have the unit not to put it back. Whoever compiles it anew subtracts this.
_MOST_REMEMBERED = 50_000  # Of the dropped ones.
_RANK_FOLDER = re.compile(rb"/rank_[0-9_]+/")

id_of = xxh3_64_intdigest


def was_dropped(name: bytes, idleness: Idleness) -> bool:
    return idleness.get(id_of(name), 0) > DROPPED // 2


def score(name: bytes, idleness: Idleness) -> int:
    """Returns the idleness of a stored unit. The first release may have put it back without subtracting DROPPED."""
    return (idleness.get(id_of(name), 0) + DROPPED // 2) % DROPPED - DROPPED // 2


def most_useful(
    units: Iterable[StoredUnit], idleness: Idleness, size: int, graphs_first: bool = False
) -> list[StoredUnit]:
    """Returns the units that fit. First come those that pods read, then the key's own, then the newest."""
    rules = Rules()

    def order(unit: StoredUnit) -> tuple[bool, int, int, int, bytes]:
        newest = max(entry.mtime for entry in unit.entries)
        is_vital = graphs_first and rules.of(unit).graph
        return not is_vital, score(unit.name, idleness), unit.age, -newest, unit.name

    chosen = []
    for together in _by_ranks(sorted(units, key=order)):
        if (needed := _size(together)) <= size:
            chosen += together
            size -= needed
    return chosen


def units_to_drop(units: Collection[StoredUnit], idleness: Idleness, size_cap: int, is_full: bool) -> set[bytes]:
    """Returns what is past the cap, and the idle units once room is short or they are most of the key."""
    kept = list(units)
    if idleness:
        groups = (group for group in _by_ranks(units) if any(score(unit.name, idleness) < IDLE for unit in group))
        in_use = [unit for group in groups for unit in group]
        kept = in_use if is_full or 2 * _size(in_use) < _size(units) else kept
    if 0 < size_cap < _size(kept):
        kept = most_useful(kept, idleness, size_cap)
    return {unit.name for unit in units}.difference(unit.name for unit in kept)


def carried_over(idleness: Idleness, kept: Collection[bytes], dropped: Iterable[bytes]) -> Idleness:
    """Returns the votes for a layer that replaces all of a key's.

    They are capped, so old reads do not keep a unit for ever.
    """
    present = {id_of(name) for name in kept}
    gone = [unit for unit, votes in idleness.items() if votes > DROPPED // 2 and unit not in present]
    gone += map(id_of, dropped)
    votes = {id_of(name): min(max(votes, READ), IDLE) for name in kept if (votes := score(name, idleness))}
    return dict.fromkeys(gone[-_MOST_REMEMBERED:], DROPPED) | votes


def _by_ranks(units: Iterable[StoredUnit]) -> Iterable[list[StoredUnit]]:
    """Groups the units that differ only in vLLM's rank. The ranks within one pod must all have a graph, or none."""
    groups = defaultdict(list)
    for unit in units:
        groups[_RANK_FOLDER.sub(b"/", unit.name)].append(unit)
    return groups.values()


def _size(units: Iterable[StoredUnit]) -> int:
    return sum(unit.size for unit in units)
