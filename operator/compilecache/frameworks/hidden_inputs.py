"""Where a kernel's name does not cover all that shapes it: the key factors that it must not be inherited across."""

import re

from compilecache.frameworks.units import Unit

_GENERATED_BY_INDUCTOR = re.compile(rb"/__grp__triton_(poi|red|per|tem|for|spl|unk)_(fused[^/]*|\d+)\.json$")


def always(unit: Unit) -> bool:
    return True


def is_handwritten(unit: Unit) -> bool:
    """Triton hashes a kernel's text, its helpers and its own module's constexprs, but no other global.

    So `settings.SCALE`, or `exp = fast_expf if os.environ.get(...) else tl.exp` as in vLLM and SGLang, changes the code
    and not the name. Inductor's kernels have no such globals, and a launcher is named by its whole source.
    """
    is_a_launcher = all(entry.path.endswith(b".so") for entry in unit.entries)
    return not (is_a_launcher or is_inductors(unit))


def is_inductors(unit: Unit) -> bool:
    return any(_GENERATED_BY_INDUCTOR.search(entry.path) for entry in unit.entries)


def of_model_info(unit: Unit) -> tuple[str, ...]:
    """vLLM checks a hash of the model's source file. Its base classes may lie in other files."""
    return ("code:*", "config:*")


def of_bytecode(unit: Unit) -> tuple[str, ...]:
    """Python checks each file itself. But another image has other modules, and restored files leave it no stubs."""
    return ("image",)


def of_jax_entry(unit: Unit) -> tuple[str, ...]:
    """With a size cap, JAX can store nothing more once it meets an entry that was written without one."""
    has_access_time = any(entry.path.endswith(b"-atime") for entry in unit.entries)
    return () if has_access_time else ("env:JAX_COMPILATION_CACHE_MAX_SIZE",)


def of_flashinfer_module(unit: Unit) -> tuple[str, ...]:
    """ninja rebuilds what is stale, and a lone cubin's name holds a digest. Nothing vouches for other modules."""
    built = [entry.path for entry in unit.entries if b"/cached_ops/" in entry.path]
    is_checked = any(path.endswith(b"/build.ninja") for path in built) or all(p.endswith(b".cubin") for p in built)
    return () if is_checked else ("*",)
