"""The variables for a local process, outside any pod."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from compilecache.engine import bytecode, ownership
from compilecache.engine.cache import Cache
from compilecache.frameworks import bytecode_stubs
from compilecache.frameworks.declarations import BYTECODE, chosen
from compilecache.frameworks.environment import Environment, environment
from compilecache.local import headers
from compilecache.protocol.outcomes import ErrorReason

ALREADY_SET = "VariableAlreadySet"


class Uncached(Struct, frozen=True):
    """A cache that a process goes without, and why."""

    reason: str
    message: str


def planned(cache: Cache, present: Mapping[str, str], command: Sequence[str], root: str = "") -> Environment:
    root = root or str(cache.root)
    words = " ".join(command)
    keeps_bytecode = cache.settings.bytecode and not _is_among_modules_of_the_top()
    frameworks = chosen(cache.settings.frameworks, words, keeps_bytecode)
    return environment(root, frameworks, present, command=words, override=False)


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
    try:
        os.makedirs(cache.root.path, mode=0o700, exist_ok=True)
        if os.access(cache.root.path, os.W_OK):
            if BYTECODE.folders.keys() <= plan.variables.keys():
                _prepare_bytecode(cache, {**present, **BYTECODE.variables(str(cache.root))}, command[0])
            if plan.caches_inductor:
                headers.hand_over(cache.root)
            causes = [f"{name} is not cached, because {variable} is set" for name, variable in plan.uncached.items()]
            causes += plan.gaps
            if cache.settings.bytecode and _is_among_modules_of_the_top():
                causes.append("bytecode is not cached, because Python could then not import the modules in /")
            return plan.variables, [Uncached(ALREADY_SET, cause) for cause in causes]
    except OSError:
        pass
    cause = f"running without a cache, because {cache.root} is not a folder that you may write to"
    return {}, [Uncached(ErrorReason.LOCAL_ERROR, cause)]


def _is_among_modules_of_the_top() -> bool:
    with suppress(OSError):
        return os.getcwd() == "/" and any(name.endswith(".py") for name in os.listdir("/"))
    return False


def _prepare_bytecode(cache: Cache, variables: dict[str, str], program: str) -> None:
    bytecode.replace_unchecked(cache)  # What an earlier run has left in this root.
    subprocess.run(bytecode_stubs.command(program), env=variables, stdin=subprocess.DEVNULL, capture_output=True)
