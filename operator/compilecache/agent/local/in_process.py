"""Points this process's own compilers into a cache root. Some have read their variables already."""

import os
import re
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec

from compilecache.agent.cache import Cache
from compilecache.agent.local.variables import Gap, variables_for

_TOO_LATE = "ImportedFirst"
_ENGINES = ("tensorrt_llm",)
# A variable -> the module that reads it once, at its import, and what is lost by that.
_READ_AT_IMPORT = {
    "TMPDIR": ("torch._inductor.codecache", "Inductor's precompiled header"),
    "FLASHINFER_WORKSPACE_BASE": ("flashinfer", "flashinfer"),
    "TILELANG_CACHE_DIR": ("tilelang", "tilelang"),
}
# Inductor writes its own defaults into the environment, where they would pass for the user's choice.
_INDUCTORS_OWN = re.compile(r"(TORCHINDUCTOR|TRITON)_CACHE_DIR=.*/torchinductor_[^/]*(/triton/\d+)?")

_ours: dict[str, str] = {}


def point_compilers_at(cache: Cache) -> list[Gap]:
    users_own = {
        name: value
        for name, value in os.environ.items()
        if value != _ours.get(name) and not _INDUCTORS_OWN.fullmatch(f"{name}={value}")
    }
    # What this process may yet import stands in for a command.
    variables, gaps = variables_for(cache, users_own, [name for name in _ENGINES if find_spec(name)])
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    for name, (module, lost) in _READ_AT_IMPORT.items():
        if name in changed and module in sys.modules:
            del changed[name]
            gaps.append(Gap(_TOO_LATE, f"{lost} is not cached, because {module} was imported first"))
    if not variables:
        _stop_caching()
    os.environ.update(changed)
    _ours.update(changed)
    if "TMPDIR" in changed:
        tempfile.tempdir = None
    if "jax" in sys.modules and "JAX_COMPILATION_CACHE_DIR" in changed:
        _tell_jax(changed)
    return gaps


def _stop_caching() -> None:
    """Undoes an earlier load, whose root holds another key's graphs."""
    for name in [name for name, value in _ours.items() if os.environ.get(name) == value and name != "TMPDIR"]:
        del os.environ[name], _ours[name]
        if name == "JAX_COMPILATION_CACHE_DIR" and "jax" in sys.modules:
            _tell_jax({name: ""})


def _tell_jax(changed: dict[str, str]) -> None:
    for name, value in changed.items():
        if name.startswith("JAX_"):
            sys.modules["jax"].config.update(name.lower(), float(value) if name.endswith("_SECS") else value or None)
    import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache()
