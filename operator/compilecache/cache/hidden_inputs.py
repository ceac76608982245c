"""Where a kernel's name does not cover all that shapes it: the key factors that it must not be inherited across."""

import re

from compilecache.cache.units import Unit

_GENERATED_BY_INDUCTOR = re.compile(rb"/__grp__triton_(poi|red|per|tem|for|spl|unk)_(fused[^/]*|\d+)\.json$")
# A command may set variables too, and the name of a local key stands for all of these.
_SEEN_AT_IMPORT = ("image", "command", "positional", "env:*", "envFrom", "volume:*", "init:*", "sidecar:*", "name")


def seen_at_import(unit: Unit) -> tuple[str, ...]:
    return _SEEN_AT_IMPORT


def of_triton_kernel(unit: Unit) -> tuple[str, ...]:
    """Triton hashes a kernel's text, its helpers and its own module's constexprs, but no other global.

    So `settings.SCALE`, or `exp = fast_expf if os.environ.get(...) else tl.exp` as in vLLM and SGLang, changes the code
    and not the name. Inductor's kernels have no such globals.
    """
    return () if any(_GENERATED_BY_INDUCTOR.search(entry.path) for entry in unit.entries) else _SEEN_AT_IMPORT


def of_jax_entry(unit: Unit) -> tuple[str, ...]:
    """With a size cap, JAX can store nothing more once it meets an entry that was written without one."""
    has_access_time = any(entry.path.endswith(b"-atime") for entry in unit.entries)
    return () if has_access_time else ("env:JAX_COMPILATION_CACHE_MAX_SIZE",)


def of_flashinfer_module(unit: Unit) -> tuple[str, ...]:
    """ninja rebuilds what is stale, and a lone cubin's name holds a digest. Nothing vouches for other modules."""
    built = [entry.path for entry in unit.entries if b"/cached_ops/" in entry.path]
    is_checked = any(path.endswith(b"/build.ninja") for path in built) or all(p.endswith(b".cubin") for p in built)
    return () if is_checked else ("*",)
