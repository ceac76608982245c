"""The union of a key's layers."""

from collections.abc import Iterable
from operator import attrgetter

from compilecache.frameworks.units import Entry
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.layer.reader import Layer

_recency = attrgetter("mtime", "mode")


def winners(layers: Iterable[Layer]) -> Units:
    """Returns, for each unit, the version that every reader picks: the highest revision, then the lowest digest."""
    best: Units = {}
    for layer in layers:
        for unit in layer.units:
            winner = best.setdefault(unit.name, unit)
            if winner is not unit and _precedence(unit) < _precedence(winner):
                best[unit.name] = unit
    return best


def _precedence(unit: StoredUnit) -> tuple[int, bytes, int, int]:
    """Returns a key for sorting versions, best first.

    Equal contents tie, so a load of a crowd's copies reads only the first.
    """
    return -unit.revision, unit.digest, unit.age, unit.round


class Union:
    """Takes layers as they are opened, and keeps of each only the units that win. So copies cost no memory."""

    def __init__(self) -> None:
        self._units: Units = {}
        self._holders: dict[bytes, Layer] = {}
        self._folders: dict[bytes, Entry] = {}
        self._last: Layer | None = None

    def add(self, layer: Layer) -> None:
        for unit in layer.units:
            winner = self._units.get(unit.name)
            if winner is None or _precedence(unit) < _precedence(winner):
                self._units[unit.name], self._holders[unit.name] = unit, layer
        for folder in layer.folders:
            self._folders[folder.path] = max(folder, self._folders.get(folder.path, folder), key=_recency)
        layer.units, layer.folders, self._last = [], [], layer

    def assign_to_layers(self) -> None:
        for unit in sorted(self._units.values(), key=attrgetter("start")):
            self._holders[unit.name].units.append(unit)
        if self._last:
            self._last.folders = list(self._folders.values())


def makes_redundant(unit: StoredUnit, other: StoredUnit) -> bool:
    """Whether a reader that has `unit` would gain nothing from `other`."""
    return _precedence(unit)[:2] <= _precedence(other)[:2]


def by_layer(layers: Iterable[Layer], chosen: Units) -> list[tuple[Layer, list[StoredUnit]]]:
    return [(layer, [unit for unit in layer.units if chosen.get(unit.name) is unit]) for layer in layers]


def folders(layers: Iterable[Layer]) -> dict[bytes, Entry]:
    """Returns each folder with its latest mode and time."""
    ordered = sorted((folder for layer in layers for folder in layer.folders), key=_recency)
    return {folder.path: folder for folder in ordered}
