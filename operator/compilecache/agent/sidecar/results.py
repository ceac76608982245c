"""What has become of a pod's compiled results: which were given to it, used and built. It opens no file."""

import os
from collections import defaultdict
from enum import Enum, auto

from msgspec import Struct

from compilecache.engine import relocation
from compilecache.engine.cache import Cache
from compilecache.frameworks.scan import LocalUnit
from compilecache.protocol.outcomes import ResultCount
from compilecache.support.disk import keeps_access_times

_WRITTEN_HERE_WITHIN = 1_000_000_000


class Fate(Enum):
    UNUSED = auto()
    USED = auto()
    EXTENDED = auto()  # A graph that has gained a file. It was read, and has missed.
    BUILT = auto()


class Judged(Struct, frozen=True):
    unit: LocalUnit
    fate: Fate
    was_given: bool
    is_inherited: bool

    @property
    def name(self) -> bytes:
        """The same in each of vLLM's folders."""
        return relocation.split(self.unit.name)[1]


class Survey(Struct, frozen=True):
    results: list[Judged]
    given: list[LocalUnit]  # This and `others` are all the units, also those that are no compile's result.
    others: list[LocalUnit]
    shows_reads: bool

    def counts(self) -> list[ResultCount]:
        kinds: dict[tuple[str, str], list[Judged]] = defaultdict(list)
        for result in self.results:
            kinds[result.unit.framework, "graphs" if result.unit.rule.graph else "kernels"].append(result)
        counts = []
        for kind, results in sorted(kinds.items()):
            restored = {result.name for result in results if result.was_given}
            used = {result.name for result in results if result.was_given and result.fate == Fate.USED}
            built = {result.name for result in results if result.fate in (Fate.EXTENDED, Fate.BUILT)}
            if restored or built:
                read = len(used) if self.shows_reads or not restored else None
                counts.append(ResultCount(*kind, len(restored), read, len(built)))
        return counts


class Results:
    def __init__(self, cache: Cache, loaded_at: int) -> None:
        """`loaded_at` is when the load ended, as a file's time."""
        self._cache = cache
        self._loaded_at = loaded_at
        # Whether each was inherited. Remembered, since one that is built and saved again no longer looks restored.
        self._given: dict[bytes, bool] = {}

    def survey(self) -> Survey:
        root = self._cache.root
        with root.locked(self._cache.settings.load_timeout):  # Kernels that are being linked in would look new.
            ledger, units = self._cache.read_ledger(), [unit for unit in root.scan().units.values() if unit.files]
        for name, record in ledger.items():
            if record.is_restored:
                self._given.setdefault(name, bool(record.age))
        results = [
            Judged(unit, self._fate(unit), unit.name in self._given, self._given.get(unit.name, False))
            for unit in filter(LocalUnit.outputs, units)
        ]
        given = [unit for unit in units if unit.name in self._given]
        others = [unit for unit in units if unit.name not in self._given]
        return Survey(results, given, others, keeps_access_times(root.state))

    def _fate(self, unit: LocalUnit) -> Fate:
        """The one judgement of whether this pod has compiled a result."""
        new = [entry for entry in unit.outputs() if entry.mtime >= self._loaded_at]
        if new and (unit.name not in self._given or self._was_written_here(new[0].path)):
            if len(new) == len(unit.outputs()):
                return Fate.BUILT
            if unit.rule.graph:  # A kernel's folder also gains files when it is only used.
                return Fate.EXTENDED
        return Fate.USED if unit.was_read(self._cache.root.path) else Fate.UNUSED

    def _was_written_here(self, path: bytes) -> bool:
        """Live sharing may have brought a new file. Then its ctime is well after its mtime."""
        try:
            info = os.lstat(b"%s/%s" % (self._cache.root.path, path))
        except OSError:
            return False
        return abs(info.st_ctime_ns - info.st_mtime_ns) < _WRITTEN_HERE_WITHIN
