"""Finds the frameworks' rules for units that come from a store, and not from a scan."""

import os
import stat

from msgspec import structs

from compilecache.frameworks.declarations import GENERAL, ExtraUnits, has_a_layout, layout_of
from compilecache.frameworks.layout import ANY_FILE, Matcher, Owner, UnitRule
from compilecache.frameworks.units import Unit, ancestors


class Rules:
    def __init__(self, extras: ExtraUnits = ()) -> None:
        self._extras = extras
        self._matchers = {b"": Matcher(b"", GENERAL, ())}

    def of(self, unit: Unit) -> UnitRule:
        rule = self.owner(unit)[1]
        is_known = unit.framework not in dict(self._extras) and has_a_layout(unit.framework)
        return rule if is_known else structs.replace(rule, is_of_a_known_framework=False)

    def owner(self, unit: Unit) -> Owner:
        """Returns the unit that a scan would give its first entry to."""
        first = unit.entries[0]
        path = first.path + b"/" if stat.S_ISDIR(first.mode) else first.path
        top = path[: path.find(b"/") + 1]
        if top not in self._matchers:
            self._matchers[top] = Matcher(top, layout_of(os.fsdecode(top[:-1]), self._extras), ())
        owner = None
        for place in [*(folder + b"/" for folder in sorted(ancestors([first.path]))), path]:
            owner = self._matchers[top].unit_of(place, owner)
        return owner or (path, ANY_FILE)
