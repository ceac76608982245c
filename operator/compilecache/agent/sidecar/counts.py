"""Counts a pod's compiled results, by framework: those that were restored, used and built. It opens no file."""

import os
from collections import defaultdict

from compilecache.engine import relocation
from compilecache.engine.cache import Cache
from compilecache.engine.root import Record
from compilecache.frameworks.scan import LocalUnit
from compilecache.protocol.outcomes import ResultCount
from compilecache.support.disk import keeps_access_times

_Results = dict[tuple[str, str], set[bytes]]  # By framework and kind.
_WRITTEN_HERE_WITHIN = 1_000_000_000


class ResultCounter:
    def __init__(self, cache: Cache, loaded_at: int) -> None:
        """`loaded_at` is when the load ended, as a file's time."""
        self._cache = cache
        self._loaded_at = loaded_at
        # Remembered, since a result that is built again no longer looks restored.
        self._restored: _Results = defaultdict(set)

    def counts(self) -> list[ResultCount]:
        root = self._cache.root
        with root.locked(self._cache.load_timeout):
            ledger, units = self._cache.read_ledger(), root.scan().units.values()
        used: _Results = defaultdict(set)
        built: _Results = defaultdict(set)
        for unit in filter(LocalUnit.outputs, units):
            kind = unit.framework, "graphs" if unit.rule.graph else "kernels"
            name = relocation.split(unit.name)[1]  # One that is linked into vLLM's new folder counts once.
            record = ledger.get(unit.name)
            is_built = self._was_built(unit, record)
            if record and (record.vote or record.age or not is_built):
                self._restored[kind].add(name)
            if is_built:
                built[kind].add(name)
            elif record and unit.was_read(root.path):
                used[kind].add(name)
        shows_reads = keeps_access_times(root.state)
        counts = []
        for kind in sorted(self._restored.keys() | built.keys()):
            restored = len(self._restored.get(kind, ()))
            read = len(used[kind]) if shows_reads or not restored else None
            counts.append(ResultCount(*kind, restored, read, len(built[kind])))
        return counts

    def _was_built(self, unit: LocalUnit, record: Record | None) -> bool:
        """Whether this pod compiled the unit.

        A graph that has gained a file has missed. A kernel's folder also gains files when it is only used.
        """
        new = [entry for entry in unit.outputs() if entry.mtime >= self._loaded_at]
        if not new or (len(new) < len(unit.outputs()) and not unit.rule.graph):
            return False
        if not (record and record.vote):
            return True
        # Live sharing may have brought it. Then its ctime is well after its mtime.
        try:
            info = os.lstat(b"%s/%s" % (self._cache.root.path, new[0].path))
        except OSError:
            return False
        return abs(info.st_ctime_ns - info.st_mtime_ns) < _WRITTEN_HERE_WITHIN
