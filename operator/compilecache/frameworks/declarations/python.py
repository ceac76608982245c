"""Python's own bytecode, and the compilers of numerical Python."""

from compilecache.frameworks import hidden_inputs, whole
from compilecache.frameworks.declarations.framework import ANY_IMAGE, RENAMED, DocsRow, Framework
from compilecache.frameworks.layout import Layout, UnitRule

# Its entries name each other by counters of the process that made them, so those of two pods must never meet.
NUMBA = Layout(units=(UnitRule("", whole.numba_functions),))
WARP = Layout(
    units=(UnitRule("*/wp_*/", whole.warp_module, is_result=True, outputs=(".o", ".cubin", ".ptx")),),
)
CUPY = Layout(
    never=("tmp*",),
    units=(
        UnitRule("*.cubin", whole.renamed_into_place, is_result=True),
        UnitRule("*.hsaco", whole.renamed_into_place, is_result=True),
    ),
)

NUMERICAL = (
    Framework(
        "numba",
        {"NUMBA_CACHE_DIR": ""},
        NUMBA,
        DocsRow("The whole folder", "Each function's last write was of an entry", checked="running it, 0.68.1"),
        off_because="Numba freezes globals and other files' functions into an entry, and never notices a change. "
        "The variable also hides entries in `__pycache__`.",
    ),
    Framework(
        "warp",
        {"WARP_CACHE_PATH": ""},
        WARP,
        DocsRow("A module's folder", "It has a binary and its `.meta`", checked="running it, 1.20.1"),
        defaults=("~/.cache/warp",),
    ),
    Framework(
        "cupy",
        {"CUPY_CACHE_DIR": ""},
        CUPY,
        DocsRow("A file", RENAMED, checked="its source, 14.3.0"),
        defaults=("~/.cupy/kernel_cache",),
    ),
)

# cache/bytecode_stubs.py explains the stubs. Import hooks that rewrite code give their files other names.
BYTECODE = Framework(
    "python_bytecode",  # An extra cache cannot have this name, so no store has unchecked files under it.
    {"PYTHONPYCACHEPREFIX": ""},
    Layout(
        units=(UnitRule("**/*.pyc", whole.checked_bytecode, reuse=ANY_IMAGE, hidden_inputs=hidden_inputs.of_bytecode),),
        never=("**/*-pytest-*.pyc", "**/*.opt-??*.pyc", "**/*.pyc.*", "**/tmp????????/"),
        placeholder_size=16,
    ),
    overrides={"PYTHONDONTWRITEBYTECODE": ""},
)
