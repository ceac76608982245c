"""Live sharing: picks up what other pods have published under our key, while our own compilers are running."""

import os
import stat
from contextlib import suppress

from compilecache.agent import promote
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.commit import commit, restored
from compilecache.agent.stage import Stager
from compilecache.api.outcomes import ErrorReason, Result
from compilecache.cache.scan import Tree
from compilecache.cache.units import totals
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.names import Kind

INTERVAL = 20.0


class LiveSharing:
    def __init__(self, cache: Cache, *, graphs: bool = True) -> None:
        self._cache = cache
        self._graphs = graphs
        self._seen: set[str] = set()

    def pick_up(self) -> Result:
        """Restores the units of the layers that are new. If there are none, it costs one listing."""
        return self._cache.reported(self._pick_up)

    def _pick_up(self) -> Result:
        cache = self._cache
        deadline = Deadline("load", cache.load_timeout, cache.clock)
        layers = {item.name for item in deadline.run(cache.key_folder.items) if item.kind == Kind.LAYER}
        if layers <= self._seen:
            return Result("skipped")
        with cache.root.locked(deadline.remaining), promote.staging_area(cache.root) as folder:
            stager = Stager(cache, cache.root.scan_with_seeds(), folder, deadline)
            staged = deadline.run(
                lambda: stager.stage(cache.key_folder, lambda u: self._wanted(u, stager.local), self._seen)
            )
            if staged.units:
                begun = cache.root.scan_with_seeds().units  # Again, since a compiler may have started on one meanwhile.
                for unit in (unit for unit in staged.units if unit.name in begun):
                    _unstage(folder, unit)
                staged.units = [unit for unit in staged.units if unit.name not in begun]
                commit(stager, staged, staged.view.generation)
        self._seen = layers - {
            name for name, e in staged.view.failures.items() if e.reason == ErrorReason.STORE_UNAVAILABLE
        }
        return restored(staged, "picked up", staged.view.generation) if staged.units else Result("skipped")

    def _wanted(self, units: Units, local: Tree) -> Units:
        """Picks the kernels and Inductor's graphs that the root lacks.

        An empty folder counts as there: a compiler made it.
        """
        rules = self._cache.root.rules
        new = ((unit, rules.of(unit)) for name, unit in units.items() if name not in local.units)
        wanted = {unit.name: unit for unit, rule in new if rule.reuse and (self._graphs or not rule.graph)}
        if wanted:
            size, _, entries = totals([*wanted.values(), *local.units.values()])
            self._cache.check_limits(size, entries)
        return wanted


def _unstage(folder: bytes, unit: StoredUnit) -> None:
    for entry in unit.entries:
        if not stat.S_ISDIR(entry.mode):
            with suppress(FileNotFoundError):
                os.unlink(b"%s/%s" % (folder, entry.path))
