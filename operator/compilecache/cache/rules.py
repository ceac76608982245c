"""Applies the frameworks' rules to units that come from a store, and not from a scan."""

import os
import re
import stat
from collections.abc import Collection

from compilecache.cache.frameworks import GENERAL, ExtraUnits, layout_of
from compilecache.cache.key import matches_any
from compilecache.cache.layout import ANY_FILE, Matcher, Owner, Reuse, UnitRule
from compilecache.cache.units import Unit, ancestors


class Rules:
    def __init__(self, extras: ExtraUnits = ()) -> None:
        self._extras = extras
        self._matchers = {b"": Matcher(b"", GENERAL, ())}

    def of(self, unit: Unit) -> UnitRule:
        return self._owner(unit)[1]

    def is_outdated(self, unit: Unit) -> bool:
        """Whether an earlier release stored as a unit what is now part of another."""
        return self._owner(unit)[0] != unit.name

    def may_cross(self, unit: Unit, differs: Collection[str], *, graphs: bool = False) -> bool:
        """Whether a unit is valid under a key that differs from its own in these factors, on a like accelerator."""
        rule = self.of(unit)
        if rule.reuse == Reuse.EXACT_KEY or (rule.graph and (not graphs or "rank" in differs)):
            return False
        if "cpu" in differs and (not has_gpu_code(unit) or unit.has_file(b".so", b".o")):
            return False
        # No library's name covers the C library or the compiler that it was built with.
        if "image" in differs and (unit.has_file(b".so") or rule.reuse != Reuse.ANY_IMAGE):
            return False
        hidden = rule.hidden_inputs(unit) if rule.hidden_inputs else ()
        return not any(matches_any(factor, hidden) for factor in differs)

    def is_of_a_known_framework(self, unit: Unit) -> bool:
        return unit.framework not in dict(self._extras) and layout_of(unit.framework) is not GENERAL

    def is_for_any_rank(self, unit: Unit) -> bool:
        return self.may_cross(unit, ("rank",))

    def may_deadlock(self, unit: Unit) -> bool:
        """Whether it holds autotune results with which one rank would wait for ever for another that lacks them."""
        rule = self.of(unit)
        return rule.tuned_by_all_ranks and not re.fullmatch(rule.reconciled.encode(), unit.name)

    def _owner(self, unit: Unit) -> Owner:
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


def has_gpu_code(unit: Unit) -> bool:
    return unit.has_file(b".cubin", b".hsaco", b".spv")


def is_the_drivers(unit: Unit) -> bool:
    """Whether it is the CUDA driver's own cache, which alone depends on the driver's patch level."""
    return unit.name.startswith(b"cuda/")
