"""Restored is not used: notices a framework that was given its cache and compiled it all again."""

import os
from collections import defaultdict

from compilecache.agent import relocation
from compilecache.agent.cache import Cache
from compilecache.agent.pod import vllm_notes
from compilecache.agent.root import is_inherited
from compilecache.agent.selection import was_read
from compilecache.cache.scan import LocalUnit
from compilecache.cache.units import Entry
from compilecache.support.disk import keeps_access_times, modified_at

_MOST = 0.8


class Usage:
    """Make one before the first save, while the ledger holds only what was restored."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._restored = cache.root.read_ledger(cache.ledger_scope)
        self._restored_anywhere = {relocation.split(name)[1] for name in self._restored}
        self._restored_at = modified_at(cache.root.ledger_path(cache.ledger_scope))
        self._new: set[bytes] = set()

    def recompiled(self) -> str:
        """Call it before each save. Says which frameworks ignored their cache and why, if any did."""
        with self._cache.root.locked(self._cache.load_timeout):  # Kernels that are being linked in would look new.
            ledger = self._cache.root.read_ledger(self._cache.ledger_scope)
            units = [unit for unit in self._cache.root.scan().units.values() if unit.files]
        self._new |= {unit.name for unit in units if unit.name not in ledger}
        # Each kind of result is judged alone: a model that is traced again still reads its kernels.
        kinds: dict[tuple[bytes, str], list[LocalUnit]] = defaultdict(list)
        for unit in filter(outputs_of, units):
            kinds[unit.name.partition(b"/")[0], unit.rule.pattern].append(unit)
        verdicts: dict[bytes, str] = {}
        for (framework, _), results in sorted(kinds.items()):
            if framework not in verdicts and (verdict := self._judge(results, units)):
                verdicts[framework] = f"{os.fsdecode(framework)} {verdict}"
        return "; ".join(verdicts.values())

    def _judge(self, results: list[LocalUnit], everything: list[LocalUnit]) -> str:
        root = self._cache.root.path
        restored = [unit for unit in results if unit.name in self._restored]
        rewritten = [unit for unit in restored if self._was_rewritten(unit)]
        new = [unit for unit in results if unit.name in self._new]
        moved = [unit for unit in new if relocation.split(unit.name)[1] in self._restored_anywhere]
        # Results that another key compiled, whoever has published them under ours, may well not be the ones we need.
        inherited = all(is_inherited(unit.name, self._restored) for unit in restored)
        built = len(rewritten) + len(moved if inherited else new)
        if not (restored and built):
            return ""
        if keeps_access_times(self._cache.root.state):
            read = sum(was_read(root, unit) and not self._was_rewritten(unit) for unit in restored)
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
        """All of it. A folder that has gained a file, or an entry whose time of use was updated, has not been."""
        is_new = all(entry.mtime >= self._restored_at for entry in outputs_of(unit))
        return is_new and unit.fingerprint() != self._restored[unit.name].fingerprint

    def _change_of_key(self, units: list[LocalUnit]) -> str:
        restored, new = ([unit for unit in units if unit.name in names] for names in (self._restored, self._new))
        changed = vllm_notes.changed_factors(self._cache.root.path, restored, new)
        return "its own key changed" + (f" in {', '.join(changed[:5])}" if changed else "")


def outputs_of(unit: LocalUnit) -> list[Entry]:
    """The files that a compile has produced. Empty for a unit that is not such a result."""
    parts = [part.encode() for part in unit.rule.outputs] or [b""]
    return [e for e in unit.entries if unit.rule.product and e.size and any(part in e.path for part in parts)]
