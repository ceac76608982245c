"""The variables for a local process, outside any pod."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from compilecache.agent import ownership
from compilecache.agent.cache import Cache
from compilecache.api.outcomes import Trouble
from compilecache.cache.environment import Environment, environment
from compilecache.cache.frameworks import FRAMEWORKS, TEMP


class Gap(Struct, frozen=True):
    """Something that goes uncached."""

    reason: str
    message: str


def planned(cache: Cache, present: Mapping[str, str], command: Sequence[str], root: str = "") -> Environment:
    on_cpu = "accelerator" not in cache.key.factors
    frameworks = [framework for framework in FRAMEWORKS.values() if not framework.harms(" ".join(command))]
    return environment(root or str(cache.root), frameworks, present, override=False, move_temp=on_cpu)


def variables_for(
    cache: Cache, present: Mapping[str, str], command: Sequence[str], root: str = ""
) -> tuple[dict[str, str], list[Gap]]:
    """Also makes the folders that must exist. `root` is where the process sees the cache root, if elsewhere."""
    if not ownership.is_ours(cache):
        return {}, [Gap(Trouble.LOCAL_ERROR, f"running without a cache, because {cache.root} holds another key's")]
    plan = planned(cache, present, command, root)
    try:
        os.makedirs(f"{cache.root}/{TEMP.name if 'TMPDIR' in plan.variables else ''}", mode=0o700, exist_ok=True)
        if os.access(cache.root.path, os.W_OK):
            causes = (f"{name} is not cached, because {variable} is set" for name, variable in plan.uncached.items())
            return plan.variables, [Gap("VariableAlreadySet", cause) for cause in causes]
    except OSError:
        pass
    cause = f"running without a cache, because {cache.root} is not a folder that you may write to"
    return {}, [Gap(Trouble.LOCAL_ERROR, cause)]
