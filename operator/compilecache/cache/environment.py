"""The variables that point a process's compilers into a cache root."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from compilecache.cache.frameworks import TEMP, Framework

# A Unix socket's path ends at 107 bytes, and programs put theirs two or three random names below TMPDIR.
_LONGEST_TMPDIR = 60


class Environment(Struct):
    variables: dict[str, str]
    uncached: dict[str, str]  # Framework -> the variable that the user has pointed elsewhere.


def environment(
    root: str, frameworks: Iterable[Framework], present: Mapping[str, str | None], *, override: bool, move_temp: bool
) -> Environment:
    """`present` is what the process sets itself, with None for a value that cannot be seen."""
    plan = Environment({}, {})
    for framework in frameworks:
        wanted = framework.variables(root)
        taken = [name for name, value in wanted.items() if present.get(name, value) != value]
        if taken and not override:
            plan.uncached[framework.name] = taken[0]
            continue
        plan.variables |= wanted | {name: value for name, value in framework.settings.items() if name not in present}
        if framework.name == "inductor" and move_temp and "TMPDIR" not in present:
            plan.variables |= {
                name: path for name, path in TEMP.variables(root).items() if len(path) <= _LONGEST_TMPDIR
            }
    return plan
