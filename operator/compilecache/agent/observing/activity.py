"""Tells from files' times what the model has written and read since it started.

A restored file keeps the time at which another pod wrote it, by that node's clock. So a recent time proves nothing.
"""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot, is_unchanged
from compilecache.frameworks.units import Entry, Unit
from compilecache.support.disk import keeps_access_times


class Activity:
    def __init__(self, cache: Cache, started_at: float) -> None:
        self._root, self._clock, self._started_at = cache.root, cache.clock, started_at
        self._restored = {name: record for name, record in cache.read_ledger().items() if record.is_restored}

    def written_in(self, unit: Unit) -> list[Entry]:
        if is_unchanged(unit, self._restored):
            return []
        now = self._clock.now()
        return [entry for entry in unit.entries if self._started_at <= entry.mtime / 1e9 <= now]

    def has_written(self, unit: Unit) -> bool:
        return any(entry.size for entry in self.written_in(unit))

    def has_used(self, unit: Unit) -> bool:
        return any(self._times_of_use(unit))

    def first_use(self, units: Iterable[Unit]) -> float:
        """Returns how long after its start the model first read or wrote one of the units. Infinity if it has not."""
        times = (time for unit in units for time in self._times_of_use(unit))
        return min(times, default=math.inf) - self._started_at

    def _times_of_use(self, unit: Unit) -> Iterator[float]:
        yield from (entry.mtime / 1e9 for entry in self.written_in(unit) if entry.size)
        for entry in (entry for entry in unit.entries if entry.size):
            with suppress(OSError):
                info = os.lstat(b"%s/%s" % (self._root.path, entry.path))
                if info.st_atime >= self._started_at and info.st_atime_ns != entry.mtime:  # A load makes them equal.
                    yield info.st_atime


def reset_access_times(root: CacheRoot, units: Iterable[Unit]) -> bool:
    """Returns whether the next read of these units will show. Under relatime, only a file's first read does."""
    try:
        for entry in (entry for unit in units for entry in unit.entries if entry.size):
            os.utime(b"%s/%s" % (root.path, entry.path), ns=(entry.mtime, entry.mtime), follow_symlinks=False)
    except OSError:
        return False
    return keeps_access_times(root.path)
