"""The union of a key's layers."""

from collections.abc import Iterable

from compilecache.cache.units import Entry
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.reader import Layer


def winners(layers: Iterable[Layer]) -> dict[bytes, StoredUnit]:
    """For each unit, the version that every reader picks: the highest revision, then the lowest digest."""
    best: dict[bytes, StoredUnit] = {}
    for layer in layers:
        for unit in layer.units:
            winner = best.setdefault(unit.name, unit)
            if winner is not unit and _precedence(unit) < _precedence(winner):
                best[unit.name] = unit
    return best


def _precedence(unit: StoredUnit) -> tuple[int, bytes, int, bytes]:
    # Equal contents can still differ in their times, and ninja goes by those.
    return -unit.revision, unit.digest, unit.age, unit.fingerprint()


def makes_redundant(unit: StoredUnit, other: StoredUnit) -> bool:
    """Whether a reader that has `unit` would gain nothing from `other`."""
    return _precedence(unit)[:2] <= _precedence(other)[:2]


def by_layer(layers: Iterable[Layer], chosen: dict[bytes, StoredUnit]) -> list[tuple[Layer, list[StoredUnit]]]:
    return [(layer, [unit for unit in layer.units if chosen.get(unit.name) is unit]) for layer in layers]


def folders(layers: Iterable[Layer]) -> dict[bytes, Entry]:
    """For each folder, its latest mode and time."""
    ordered = sorted((folder for layer in layers for folder in layer.folders), key=lambda f: (f.mtime, f.mode))
    return {folder.path: folder for folder in ordered}
