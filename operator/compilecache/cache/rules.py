"""Finds the rule that formed a unit, for one that comes from a store and not from a scan."""

import os

from compilecache.cache.frameworks import layout_of
from compilecache.cache.layout import ANY_FILE, Matcher, Reuse, UnitRule
from compilecache.cache.units import Unit, ancestors


class Rules:
    def __init__(self) -> None:
        self._matchers: dict[bytes, Matcher] = {}

    def of(self, unit: Unit) -> UnitRule:
        top, path = unit.name.partition(b"/")[0], unit.entries[0].path
        if top not in self._matchers:
            self._matchers[top] = Matcher(top + b"/", layout_of(os.fsdecode(top)), ())
        places = [folder + b"/" for folder in sorted(ancestors([path]))] if unit.name.endswith(b"/") else [path]
        owners = filter(None, map(self._matchers[top].unit_of, places))
        return next((rule for name, rule in owners if name == unit.name), ANY_FILE)

    def reuse(self, unit: Unit) -> Reuse:
        """No library's name covers the C library or the compiler that it was built with."""
        has_library = any(entry.path.endswith(b".so") for entry in unit.entries)
        return min(self.of(unit).reuse, Reuse.SAME_IMAGE if has_library else Reuse.ANY_IMAGE)
