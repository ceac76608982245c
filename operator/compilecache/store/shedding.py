"""What a key sheds, so that it levels off although every pod adds to it. It goes by the layers alone.

What a warm pod adds belongs to the round after the latest one that it loaded. Sixteen rounds later it is retired, and
loads leave it out. If a pod then compiles it again, it is needed, and stays for good, like all that a cold pod has
compiled. Otherwise it is deleted after sixteen more. Both come sooner if the rounds would fill the key's size cap.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from compilecache.frameworks.rules import Rules
from compilecache.store import merge, names
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.layer.reader import Layer

FOR_GOOD = 0  # In place of a round.
LOADED_FOR, STORED_FOR = 16, 32


def is_retired(added_in: int, latest: int, after: int = LOADED_FOR) -> bool:
    return FOR_GOOD < added_in <= latest - after


def current_units(layers: list[Layer], after: int = LOADED_FOR) -> Units:
    """Returns the union of the layers, without the units that are older than so many rounds.

    Each part counts its own rounds, so that all ranks agree on what they share.
    """
    units = merge.winners(layers)
    size_cap = max((layer.manifest.size_cap for layer in layers), default=0) or math.inf
    by_part: dict[names.Part, list[StoredUnit]] = defaultdict(list)
    for layer, own in merge.by_layer(layers, units):
        by_part[names.part_of(layer.name)] += own
    for own in by_part.values():
        for unit in _retired(own, after, size_cap):
            del units[unit.name]
    return units


def _retired(units: list[StoredUnit], after: int, size_cap: float) -> Iterator[StoredUnit]:
    """Loaded rounds may take half of the room that the cap leaves, so that the next one can still be saved."""
    rounds = defaultdict(list)
    for unit in units:
        rounds[unit.round].append(unit)
    room = (size_cap - _size(rounds.pop(FOR_GOOD, ()))) * after / STORED_FOR
    latest = max(rounds, default=FOR_GOOD)
    for number in sorted(rounds, reverse=True):
        room -= _size(rounds[number])
        if is_retired(number, latest, after) or (room < 0 and number != latest):
            yield from rounds[number]


def within_the_cap(units: Units, size_cap: int) -> Units:
    """Returns the units that fit. First come those that stay for good, then the key's own, then the newest."""
    if _size(units.values()) <= size_cap:
        return units

    def order(unit: StoredUnit) -> tuple[bool, int, int, bytes]:
        newest = max(entry.mtime for entry in unit.entries)
        return unit.round != FOR_GOOD, unit.age, -newest, unit.name

    chosen: Units = {}
    room = size_cap
    for together in _with_graphs_joined(sorted(units.values(), key=order)):
        if (needed := _size(together)) <= room:
            chosen |= {unit.name: unit for unit in together}
            room -= needed
    return chosen


def _with_graphs_joined(units: Iterable[StoredUnit]) -> Iterable[list[StoredUnit]]:
    """Groups the graphs of each round. They may be several ranks', which must all have theirs, or none."""
    groups: dict[bytes | int, list[StoredUnit]] = defaultdict(list)
    rules = Rules()
    for unit in units:
        groups[unit.round if rules.of(unit).graph else unit.name].append(unit)
    return groups.values()


def _size(units: Iterable[StoredUnit]) -> int:
    return sum(unit.size for unit in units)
