"""The variables that point a process's compilers into a cache root."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from compilecache.frameworks.declarations import Framework
from compilecache.frameworks.gaps import gaps_in


class Environment(Struct):
    variables: dict[str, str]
    uncached: dict[str, str]  # Framework -> the variable that the user has pointed elsewhere.
    gaps: list[str] = []

    @property
    def caches_inductor(self) -> bool:
        return "TORCHINDUCTOR_CACHE_DIR" in self.variables and "inductor" not in self.uncached


def environment(
    root: str,
    frameworks: Iterable[Framework],
    present: Mapping[str, str | None],
    *,
    command: str,
    override: bool,
) -> Environment:
    """Returns the variables for these frameworks, and those frameworks that the user has pointed elsewhere.

    `present` is what the process sets itself, with None for a value that cannot be seen.
    """
    plan = Environment({}, {})
    for framework in (framework for framework in frameworks if not framework.harms(command)):
        wanted = framework.variables(root)
        taken = [name for name, value in wanted.items() if present.get(name, value) != value]
        if taken and not override:
            plan.uncached[framework.name] = taken[0]
            continue
        settings = {name: value.replace("{root}", root) for name, value in framework.settings.items()}
        plan.variables |= wanted | {name: value for name, value in settings.items() if name not in present}
        plan.variables |= framework.overrides
        if exported := [name for name in wanted if _is_pointed_elsewhere(name, command, root)]:
            plan.uncached[framework.name] = exported[0]  # Ours are still set, as a script may have several branches.
    plan.gaps = gaps_in(command, [*present, *plan.variables])
    return plan


def _is_pointed_elsewhere(name: str, command: str, root: str) -> bool:
    """Whether a command sets the variable, as by `export NAME=` or `env NAME=`.

    `NAME=${NAME:-default}` keeps our value.
    """
    values = re.findall(rf"""(?:^|[\s;&|("']){re.escape(name)}=(\S*)""", command) if name in command else []
    return any(not (name in value or root in value) for value in values)
