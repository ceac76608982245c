"""Points this process's own compilers into a cache root. Some have read their variables already."""

import os
import re
import sys
import time
from importlib import import_module
from importlib.util import find_spec

from compilecache.engine.cache import Cache
from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.local.variables import ALREADY_SET, Uncached, variables_for
from compilecache.support.text import read_text

_TOO_LATE = "ImportedFirst"
_JAX_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_ENGINES = ("tensorrt_llm",)
# A variable -> the module that reads it once, at its import, and what is lost by that.
_READ_AT_IMPORT = {
    "FLASHINFER_WORKSPACE_BASE": ("flashinfer", "flashinfer"),
    "TILELANG_CACHE_DIR": ("tilelang", "tilelang"),
    "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": ("flash_attn.cute.cache_utils", "flashattention"),
    "QUACK_CACHE_DIR": ("quack.cache", "quack"),
    "CUPY_CACHE_DIR": ("cupy", "cupy"),
}
# Inductor writes its own defaults into the environment, where they would pass for the user's choice.
_INDUCTORS_OWN = re.compile(r"(TORCHINDUCTOR|TRITON)_CACHE_DIR=.*/torchinductor_[^/]*(/triton/\d+)?")

_ours: dict[str, str] = {}


def start_time() -> int:
    """Returns when this process began, for comparing with a file's ctime. Without /proc, that is now."""
    if not (fields := read_text("/proc/self/stat").rpartition(")")[2].split()):
        return time.time_ns()
    began = (int(fields[19]) + 1) * 10**9 // os.sysconf("SC_CLK_TCK")  # Rounded up. Python takes longer to start.
    return began - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + time.time_ns()


def point_compilers_at(cache: Cache) -> list[Uncached]:
    users_own = {
        name: value
        for name, value in os.environ.items()
        if value != _ours.get(name) and not _INDUCTORS_OWN.fullmatch(f"{name}={value}")
    }
    if (folder := _jax_folder()) and folder != _ours.get(_JAX_FOLDER):
        users_own[_JAX_FOLDER] = folder
    # There is no command here, so the engines that this process could import stand in for one.
    variables, uncached = variables_for(cache, users_own, [name for name in _ENGINES if find_spec(name)])
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    for name, (module, lost) in _READ_AT_IMPORT.items():
        if name in changed and module in sys.modules:
            del changed[name]
            uncached.append(Uncached(_TOO_LATE, f"{lost} is not cached, because {module} was imported first"))
    if not variables:
        _stop_caching()
    os.environ.update(changed)
    _ours.update(changed)
    if "jax" in sys.modules and _JAX_FOLDER in changed:
        _tell_jax(changed)
    return uncached


def pointed_away(cache: Cache) -> list[Uncached]:
    """Returns the caches that this process has moved out of the root since the load."""
    now = {**os.environ, _JAX_FOLDER: _jax_folder() or ""} if "jax" in sys.modules else os.environ
    root = f"{cache.root}/"
    moved = {
        framework.name: name
        for framework in FRAMEWORKS.values()
        for name in framework.folders
        if _ours.get(name, "").startswith(root) and not now.get(name, "").startswith(root)
    }
    return [
        Uncached(ALREADY_SET, f"{framework} is not cached, because {name} was changed after the load")
        for framework, name in moved.items()
    ]


def _jax_folder() -> str | None:
    """Returns JAX's cache folder. JAX reads its variable at import, and code may set that option at any time."""
    return sys.modules["jax"].config.jax_compilation_cache_dir if "jax" in sys.modules else None


def _stop_caching() -> None:
    """Undoes an earlier load, whose root holds another key's graphs."""
    for name in [name for name, value in _ours.items() if os.environ.get(name) == value]:
        del os.environ[name]
        ours = _ours.pop(name)
        if name == _JAX_FOLDER and _jax_folder() == ours:
            _tell_jax({name: ""})


def _tell_jax(changed: dict[str, str]) -> None:
    for name, value in changed.items():
        if name.startswith("JAX_"):
            sys.modules["jax"].config.update(name.lower(), float(value) if name.endswith("_SECS") else value or None)
    import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache()
