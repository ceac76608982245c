"""The variables for a local process, outside any pod."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from msgspec import Struct

from compilecache.agent import bytecode, ownership
from compilecache.agent.cache import Cache
from compilecache.agent.local import temp
from compilecache.api.outcomes import ErrorReason
from compilecache.cache import bytecode_stubs
from compilecache.cache.environment import Environment, environment
from compilecache.cache.frameworks import BYTECODE, TEMP, chosen

ALREADY_SET = "VariableAlreadySet"


class Uncached(Struct, frozen=True):
    """A cache that a process goes without, and why."""

    reason: str
    message: str


def planned(cache: Cache, present: Mapping[str, str], command: Sequence[str], root: str = "") -> Environment:
    root = root or str(cache.root)
    path = None if "accelerator" in cache.key.factors else temp.short_path(root)
    frameworks = chosen(cache.frameworks, words := " ".join(command), cache.bytecode)
    return environment(root, frameworks, present, command=words, override=False, temp=path)


def variables_for(
    cache: Cache, present: Mapping[str, str], command: Sequence[str], root: str = ""
) -> tuple[dict[str, str], list[Uncached]]:
    """Returns the variables to set and what stays uncached, and makes the folders that must exist.

    `root` is where the process sees the cache root, if that is elsewhere.
    """
    if not ownership.is_ours(cache):
        return {}, [
            Uncached(ErrorReason.LOCAL_ERROR, f"running without a cache, because {cache.root} holds another key's")
        ]
    plan = planned(cache, present, command, root)
    if "TMPDIR" in plan.variables and not temp.prepare(plan.variables["TMPDIR"], root or str(cache.root)):
        del plan.variables["TMPDIR"]
    try:
        os.makedirs(f"{cache.root}/{TEMP.name if 'TMPDIR' in plan.variables else ''}", mode=0o700, exist_ok=True)
        if os.access(cache.root.path, os.W_OK):
            if BYTECODE.folders.keys() <= plan.variables.keys():
                _prepare_bytecode(cache, {**present, **BYTECODE.variables(str(cache.root))}, command[0])
            causes = (f"{name} is not cached, because {variable} is set" for name, variable in plan.uncached.items())
            return plan.variables, [Uncached(ALREADY_SET, cause) for cause in causes]
    except OSError:
        pass
    cause = f"running without a cache, because {cache.root} is not a folder that you may write to"
    return {}, [Uncached(ErrorReason.LOCAL_ERROR, cause)]


def _prepare_bytecode(cache: Cache, variables: dict[str, str], program: str) -> None:
    bytecode.replace_unchecked(cache)  # What an earlier run has left in this root.
    subprocess.run(bytecode_stubs.command(program), env=variables, stdin=subprocess.DEVNULL, capture_output=True)
