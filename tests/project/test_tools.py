"""No test runs the benchmarks, the soak or the other tools, so a move in the source could break them unseen."""

import ast
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

REPOSITORY = Path(__file__).parents[2]
FILES = sorted(
    str(path.relative_to(REPOSITORY)) for top in ("hack", "benchmarks") for path in REPOSITORY.glob(f"{top}/**/*.py")
)
# Importing one of these would run it, or needs a package that only its own environment has.
SCRIPT = re.compile(r".*/(programs/.*|__main__|fetch_model|fuzz|try_install)\.py")
OURS = re.compile(r"(compilecache(?!\.(dev|json)\b)|hack|benchmarks|tests)(\.\w+)+")


def names_used_by(file):
    """Those that it imports, also inside functions, and those that it patches or runs by name."""
    for node in ast.walk(ast.parse((REPOSITORY / file).read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


@pytest.mark.parametrize("file", FILES)
def test_a_tool_finds_all_that_it_takes_from_us(file):
    if not SCRIPT.fullmatch(file):
        import_module(file.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    for name in filter(OURS.fullmatch, names_used_by(file)):
        resolve_name(name)
