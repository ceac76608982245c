"""Brings stored units into a staging folder, where nothing can see them yet."""

import stat
from collections.abc import Callable, Collection
from itertools import chain

from msgspec import Struct

from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.load.unpack import Unpacker, folders_of
from compilecache.engine.root import remove_tree
from compilecache.frameworks.rules import Rules
from compilecache.frameworks.scan import Tree
from compilecache.frameworks.units import ancestors, totals
from compilecache.migrations.regrouped_units import is_outdated, is_stray_journal, superseded
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import merge, shedding
from compilecache.store.backends.interface import VanishedError
from compilecache.store.key_folder import RELISTINGS, KeyFolder, View
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.layer.reader import Layer
from compilecache.store.space import SpaceWatch
from compilecache.support import disk

_BLOCK_SIZE = 4096
_LONGEST_PATH = 4095


class Staged(Struct):
    view: View
    units: list[StoredUnit]
    left_out: int = 0  # Bytes, for the size cap.


class Stager(Struct, frozen=True):
    cache: Cache
    local: Tree
    folder: bytes
    deadline: Deadline

    def stage(self, key_folder: KeyFolder, pick: Callable[[Units], Units], skip: Collection[str] = ()) -> Staged:
        """Unpacks the units that `pick` chooses.

        It starts afresh whenever a layer fails midway, since another layer may hold other versions of its units.
        """
        failures: dict[str, CacheError] = {}
        relistings = 0
        while True:
            view = key_folder.view(skip={*skip, *failures})
            wanted = self._short_enough(
                _restorable(pick(shedding.current_units(view.layers)), self.local, self.cache.root.rules)
            )
            chosen, left_out = self._within_the_cap(wanted)
            before_frame = self._watch(chosen.values())
            self.deadline.check()
            remove_tree(self.folder)
            unpacker = Unpacker(self.folder, self.cache.settings.any_uid, before_frame)
            if not (failed := _unpack(unpacker, merge.by_layer(view.layers, chosen))):
                view.failures |= failures
                return Staged(view, list(chosen.values()), left_out)
            name, error = failed
            if isinstance(error, VanishedError) and relistings < RELISTINGS:
                relistings += 1
            else:
                failures[name] = error

    def _short_enough(self, units: Units) -> Units:
        """Leaves out units with too long a path. One that just fitted in the saver's root may not fit in ours."""
        room = _LONGEST_PATH - len(self.folder) - len(b"/complete/")
        too_long = {name for name, unit in units.items() for entry in unit.entries if len(entry.path) > room}
        return {name: unit for name, unit in units.items() if name not in too_long} if too_long else units

    def _within_the_cap(self, units: Units) -> tuple[Units, int]:
        """Returns the most useful units that fit the size cap, and how many bytes are left out.

        A key can pass the cap when several savers each kept to it at once.
        """
        if (size := sum(unit.size for unit in units.values())) <= self.cache.settings.size_cap:
            return units, 0
        part = shedding.within_the_cap(units, self.cache.settings.size_cap)
        if not (kept := totals(part.values()).size):
            return units, 0
        return part, size - kept

    def _watch(self, units: Collection[StoredUnit]) -> Callable[[int], None]:
        """Checks the limits now, and returns what checks space and time before each frame."""
        size, _, entries = totals(units)
        self.cache.check_limits(size, entries)
        root = str(self.cache.root)
        space = SpaceWatch(root, lambda: disk.free_bytes(root), size, ErrorReason.DISK_FULL)
        if units:
            space.require(size + entries * _BLOCK_SIZE / 2)

        advance = self.cache.progress("loading", size)

        def before_frame(size: int) -> None:
            self.deadline.check()
            space.before_writing(size, size)
            advance(size)

        return before_frame


def _unpack(unpacker: Unpacker, plan: list[tuple[Layer, list[StoredUnit]]]) -> tuple[str, CacheError] | None:
    for layer, units in plan:
        try:
            unpacker.unpack(layer, units)
        except CacheError as error:
            if error.reason not in (ErrorReason.LAYER_DAMAGED, ErrorReason.STORE_UNAVAILABLE):
                raise
            return layer.name, error
    return None


def _restorable(stored: Units, local: Tree, rules: Rules) -> Units:
    """Leaves out units that have a local member, and those that need a folder where a file or link is."""
    present = {name for name, unit in local.units.items() if unit.files or name not in stored or not stored[name].files}
    present |= superseded(rules, stored, chain(stored.values(), local.units.values()))
    chosen = {n: unit for n, unit in stored.items() if n not in present and not is_stray_journal(n, stored)}
    if clashing := _clashing(chosen, local):
        # Where a unit of an earlier release overlaps the one that has taken its place, only the former goes.
        outdated = {name for name in clashing if is_outdated(rules, chosen[name])}
        chosen = {name: unit for name, unit in chosen.items() if name not in outdated}
        clashing = _clashing(chosen, local)
    return {name: unit for name, unit in chosen.items() if name not in clashing}


def _clashing(chosen: Units, local: Tree) -> set[bytes]:
    groups = [unit.entries for unit in chosen.values()] + [unit.entries for unit in local.units.values()]
    leaves: set[bytes] = set()
    clashes: set[bytes] = set()
    for entries in groups:
        for entry in entries:
            if not stat.S_ISDIR(entry.mode):
                (clashes if entry.path in leaves else leaves).add(entry.path)
    clashes |= leaves & (folders_of(chosen.values()) | local.folders.keys())
    if not clashes:
        return set()

    def touches_a_clash(unit: StoredUnit) -> bool:
        return not clashes.isdisjoint(ancestors(entry.path + b"/" for entry in unit.entries))

    return {name for name, unit in chosen.items() if touches_a_clash(unit)}
