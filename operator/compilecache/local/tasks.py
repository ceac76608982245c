"""The tasks of one job on one cache root, as Slurm starts them. No operator knows when all have their graphs."""

import os
from contextlib import suppress

from compilecache.engine import ownership, ranks
from compilecache.engine.cache import Cache
from compilecache.engine.root import is_unchanged, moves, remove_tree
from compilecache.protocol.outcomes import CacheError


def drop_what_a_stopped_job_left(cache: Cache) -> None:
    """Only the graphs that were saved are known to be every rank's. The first task of a job deletes the others."""
    if not cache.settings.has_ranks or cache.settings.read_only:
        return
    with suppress(OSError, CacheError), cache.root.locked(cache.settings.load_timeout):
        if ownership.is_ours(cache) and ownership.is_idle(cache):
            ledger = cache.read_ledger()
            for unit in ranks.graphs_among(cache.root.scan(cache.settings.exclude).units.values()):
                if not is_unchanged(unit, ledger):
                    moves.remove_unit(unit, cache.root.path)
            remove_tree(_marks(cache))


class JobTask:
    """Leaves a mark in the root, which only a good end removes."""

    def __init__(self, cache: Cache) -> None:
        self._mark = b"%s/%s" % (_marks(cache), os.urandom(8).hex().encode()) if cache.settings.has_ranks else b""
        if self._mark:
            with suppress(OSError):
                os.makedirs(self._mark)

    def end_well(self) -> bool:
        """Returns whether all tasks of the job have now done so."""
        with suppress(OSError):
            if self._mark:
                os.rmdir(self._mark)
            return not self._mark or not os.listdir(os.path.dirname(self._mark))
        return False


def _marks(cache: Cache) -> bytes:
    return cache.root.state + b"/tasks"
