"""Restored is not used: notices a framework that was given its cache and compiled it all again."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator

from compilecache.agent.cache import Cache
from compilecache.agent.selection import was_read
from compilecache.cache.scan import LocalUnit, scan

_FACTORS_FILE = b"/cache_key_factors.json"  # vLLM's own record of its key.
_MOST = 0.8


class Usage:
    """Make one before the first save, while the ledger holds only what was restored."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._restored = set(cache.root.read_ledger(cache.ledger_scope))
        self._built: set[bytes] = set()

    def recompiled(self) -> str:
        """Call it before each save. Says which frameworks ignored their cache, if any did."""
        root, ledger = self._cache.root.path, self._cache.root.read_ledger(self._cache.ledger_scope)
        products = [unit for unit in scan(root).units.values() if unit.rule.product and unit.files]
        self._built |= {unit.name for unit in products if unit.name not in ledger}
        by_framework: dict[bytes, list[LocalUnit]] = defaultdict(list)
        for unit in products:
            by_framework[unit.name.partition(b"/")[0]].append(unit)
        return "; ".join(filter(None, (self._judge(name, units) for name, units in sorted(by_framework.items()))))

    def _judge(self, framework: bytes, units: list[LocalUnit]) -> str:
        root = self._cache.root.path
        restored, built = ([unit for unit in units if unit.name in names] for names in (self._restored, self._built))
        if not (restored and built):
            return ""
        if _keeps_access_times(root):
            ignored = len(built) >= _MOST * (len(built) + sum(was_read(root, unit) for unit in restored))
        else:
            ignored = len(built) >= _MOST * len(restored)
        if not ignored:
            return ""
        cause = ", ".join(_changed_factors(root, restored, built)[:5])
        text = f"{os.fsdecode(framework)} was given {len(restored)} compiled results and built {len(built)} anew"
        return f"{text}, likely because its own key changed in {cause}" if cause else text


def _keeps_access_times(root: bytes) -> bool:
    return not os.statvfs(root).f_flag & getattr(os, "ST_NOATIME", -1)


def _changed_factors(root: bytes, restored: list[LocalUnit], built: list[LocalUnit]) -> list[str]:
    """Names alone, since the values may be secrets."""
    new = next(_recorded_factors(root, built), None)
    changes = [dict(old.items() ^ new.items()) for old in _recorded_factors(root, restored)] if new else []
    fewest = min(changes, key=len) if changes else {}
    return sorted(fewest, key=lambda name: (name.endswith("_hash"), name))


def _recorded_factors(root: bytes, units: list[LocalUnit]) -> Iterator[dict[str, str]]:
    for path in (entry.path for unit in units for entry in unit.entries if entry.path.endswith(_FACTORS_FILE)):
        try:
            with open(b"%s/%s" % (root, path), "rb") as file:
                yield dict(_flattened("", json.load(file)))
        except (OSError, ValueError, RecursionError):
            continue


def _flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for part, item in value.items():
            yield from _flattened(f"{name}.{part}".lstrip("."), item)
    else:
        yield name, repr(value)
