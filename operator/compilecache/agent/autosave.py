"""Saves beside a running process: when its compilers have gone quiet, and at next to no cost while they stay so."""

import time

from compilecache.agent.cache import Cache
from compilecache.agent.save import save
from compilecache.agent.selection import QUIET, is_quiet
from compilecache.api.outcomes import Result
from compilecache.cache.scan import scan

_PATIENCE = 60.0  # A process that never stops compiling still shares what it has finished.
_SHORTEST_INTERVAL = 1.0
_CPU_SHARE = 0.005
_FIRST_RETRY, _LAST_RETRY = 5.0, 300.0


class Autosaver:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._seen = self._saved = 0
        self._settled, self._failed = True, False
        self._waiting_since = time.monotonic()
        self._retry_at = self._retry_after = 0.0
        self.interval = _SHORTEST_INTERVAL  # How long to sleep before the next look.

    def due(self, quiet: float = QUIET) -> bool:
        """Looks at the root, and never at the store."""
        started = time.thread_time()
        units = scan(self._cache.root.path, self._cache.exclude).units.values()
        self._seen = sum(hash(entry) for unit in units if unit.files for entry in unit.entries)
        clock, now = time.time_ns(), time.monotonic()
        changed = self._seen != self._saved
        if changed:
            self._settled = all(is_quiet(unit, clock, quiet) for unit in units)
        else:
            self._waiting_since = now
        self.interval = max(_SHORTEST_INTERVAL, (time.thread_time() - started) / _CPU_SHARE)
        if self._failed or not changed:
            return 0 < self._retry_at <= now
        return self._settled or now - self._waiting_since >= _PATIENCE

    def save(self, quiet: float = QUIET, *, running: bool = True) -> Result:
        result = save(self._cache, quiet=quiet, running=running)
        self._waiting_since = time.monotonic()
        # An unfinished unit may be locked or open, and no scan shows when that ends.
        if result.status == "error" or (result.unfinished and self._settled):
            self._retry_after = min(max(2 * self._retry_after, _FIRST_RETRY), _LAST_RETRY)
            self._retry_at = self._waiting_since + self._retry_after
        else:
            self._retry_after = self._retry_at = 0.0
        self._failed = result.status == "error"
        self._saved = self._seen if self._settled and not self._failed else 0
        return result

    def forget(self) -> None:
        """Compares with the store again at the next look, in case the store has lost something."""
        self._saved = 0
