"""Every cache that we know. Each lives in the subfolder of the cache root that bears its name."""

from collections.abc import Collection

from compilecache.api.names import DEFAULT_FRAMEWORKS
from compilecache.frameworks.declarations.compilers import COMPILERS, GRAPH_SETS, TEMP
from compilecache.frameworks.declarations.engines import ENGINES
from compilecache.frameworks.declarations.framework import Framework
from compilecache.frameworks.declarations.kernel_libraries import KERNEL_LIBRARIES
from compilecache.frameworks.declarations.python import BYTECODE, NUMERICAL
from compilecache.frameworks.declarations.vendors import VENDORS
from compilecache.frameworks.layout import Companion, Layout, UnitRule

__all__ = [
    "BYTECODE",
    "FRAMEWORKS",
    "GENERAL",
    "GRAPH_SETS",
    "SQLITE_JOURNALS",
    "TEMP",
    "ExtraUnits",
    "Framework",
    "chosen",
    "has_a_layout",
    "layout_of",
]

FRAMEWORKS = {each.name: each for each in (*COMPILERS, *ENGINES, *KERNEL_LIBRARIES, *NUMERICAL, *VENDORS)}
_WITH_A_LAYOUT = FRAMEWORKS | {each.name: each for each in (TEMP, BYTECODE, GRAPH_SETS)}

ExtraUnits = tuple[tuple[str, str], ...]  # For each of the user's own caches: its folder, and the pattern of its units.

_EACH_FILE = "**"
SQLITE_JOURNALS = (b"-journal", b"-wal", b"-shm")

# Applies everywhere, also to folders that no framework owns. A restored lock file can hang or crash its compiler.
GENERAL = Layout(
    never=(
        *("**/lock", "**/locks/", "**/*.lock", "**/.lockfile"),
        *("**/*.tmp", "**/*.tmp.*", "**/tmp.pid_*", "**/.staging*", "**/.nfs*"),
        "**/cache_key_factors.json",  # vLLM's note of its variables, API key included. It never reads it.
    ),
    companions=tuple(Companion(f"**{ending.decode()}", "**") for ending in SQLITE_JOURNALS),
)


def chosen(wanted: Collection[str] | None, program: str, bytecode: bool = False) -> list[Framework]:
    """Returns the frameworks to cache. `program` is the image and the command."""
    wanted = (DEFAULT_FRAMEWORKS,) if wanted is None else wanted
    found = [
        each
        for each in FRAMEWORKS.values()
        if each.name in wanted or (DEFAULT_FRAMEWORKS in wanted and each.is_on_by_default(program))
    ]
    return [*found, BYTECODE] if bytecode else found


def has_a_layout(folder: str) -> bool:
    return folder in _WITH_A_LAYOUT


def layout_of(folder: str, extras: ExtraUnits = ()) -> Layout:
    """Returns a top-level folder's layout.

    An extra cache comes first, since a framework may have got its name since.
    """
    if (unit := dict(extras).get(folder)) is not None:
        # Without a pattern it is one unit, since files that two pods built on their own may not work together.
        return GENERAL if unit == _EACH_FILE else Layout(units=(UnitRule(unit.lstrip("/")),)) + GENERAL
    framework = _WITH_A_LAYOUT.get(folder)
    own = framework.layout if framework else Layout()
    # Ranks in one container often take a subfolder each.
    return own + (own.under("*/") if folder in FRAMEWORKS else Layout()) + GENERAL
