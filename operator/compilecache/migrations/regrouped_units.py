"""Earlier releases stored apart some files that now make up one unit."""

from collections.abc import Container, Iterable

from compilecache.frameworks.declarations import SQLITE_JOURNALS
from compilecache.frameworks.rules import Rules
from compilecache.frameworks.units import Unit


def is_outdated(rules: Rules, unit: Unit) -> bool:
    """Whether it is now part of another unit."""
    return rules.owner(unit)[0] != unit.name


def superseded(rules: Rules, names: Iterable[bytes], units: Iterable[Unit]) -> set[bytes]:
    """Returns the names that lie in a cache of which `units` has the whole. Such parts may be any pod's."""
    wholes = tuple(unit.name for unit in units if unit.is_a_whole_cache and unit.files and not is_outdated(rules, unit))
    return {name for name in names if name.startswith(wholes) and name not in wholes} if wholes else set()


def is_stray_journal(name: bytes, stored: Container[bytes]) -> bool:
    """Whether it is a SQLite journal that was stored apart. A stale one would roll its database back."""
    return name.endswith(SQLITE_JOURNALS) and name.rpartition(b"-")[0] in stored
