"""Notices a framework that was given its cache and compiled it all again."""

from collections import defaultdict

from compilecache.agent.sidecar import vllm_factors
from compilecache.engine import relocation
from compilecache.engine.cache import Cache
from compilecache.engine.root import is_inherited, is_unchanged
from compilecache.frameworks.scan import LocalUnit
from compilecache.support.disk import keeps_access_times, modified_at

_MOST = 0.8


class RecompileCheck:
    """Compares what was built with what was restored. Make one before the first save, which adds to the ledger."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._restored = cache.read_ledger()
        self._restored_anywhere = {relocation.split(name)[1] for name in self._restored}
        self._restored_at = modified_at(cache.root.ledger_path(cache.ledger_scope))
        self._new: set[bytes] = set()

    def recompiled(self) -> str:
        """Says which frameworks ignored their cache and why, or returns "" if none did. Call it before each save."""
        with self._cache.root.locked(self._cache.load_timeout):  # Kernels that are being linked in would look new.
            ledger = self._cache.read_ledger()
            units = [unit for unit in self._cache.root.scan().units.values() if unit.files]
        self._new |= {unit.name for unit in units if unit.name not in ledger}
        # Each kind of result is judged alone: a model that is traced again still reads its kernels.
        kinds: dict[tuple[str, str], list[LocalUnit]] = defaultdict(list)
        for unit in filter(LocalUnit.outputs, units):
            kinds[unit.framework, unit.rule.pattern].append(unit)
        verdicts: dict[str, str] = {}
        for (framework, _), results in sorted(kinds.items()):
            if framework not in verdicts and (verdict := self._judge(results, units)):
                verdicts[framework] = f"{framework} {verdict}"
        return "; ".join(verdicts.values())

    def _judge(self, results: list[LocalUnit], everything: list[LocalUnit]) -> str:
        root = self._cache.root.path
        restored = [unit for unit in results if unit.name in self._restored]
        rewritten = [unit for unit in restored if self._was_rewritten(unit)]
        new = [unit for unit in results if unit.name in self._new]
        moved = [unit for unit in new if relocation.split(unit.name)[1] in self._restored_anywhere]
        # Results that another key compiled may well not be the ones that we need, so new ones beside them prove
        # nothing.
        inherited = all(is_inherited(unit.name, self._restored) for unit in restored)
        built = len(rewritten) + len(moved if inherited else new)
        if not (restored and built):
            return ""
        if keeps_access_times(self._cache.root.state):
            read = sum(unit.was_read(root) and not self._was_rewritten(unit) for unit in restored)
            ignored = built >= _MOST * (built + read)
        else:
            ignored = built >= _MOST * len(restored)
        if not ignored:
            return ""
        if rewritten:
            cause = "it could not load them"
        elif inherited:
            cause = "it began to build before they were linked into its new folder"
        else:
            cause = self._change_of_key(everything)
        return f"was given {len(restored)} compiled results and built {built} anew, likely because {cause}"

    def _was_rewritten(self, unit: LocalUnit) -> bool:
        """Whether all of its outputs were written again.

        A new file in its folder, or a new time of use, does not count.
        """
        is_new = all(entry.mtime >= self._restored_at for entry in unit.outputs())
        return is_new and not is_unchanged(unit, self._restored)

    def _change_of_key(self, units: list[LocalUnit]) -> str:
        restored, new = ([unit for unit in units if unit.name in names] for names in (self._restored, self._new))
        changed = vllm_factors.changed_factors(self._cache.root.path, restored, new)
        return "its own key changed" + (f" in {', '.join(changed[:5])}" if changed else "")
