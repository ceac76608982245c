"""Shares compile caches between pods, so that a kernel is compiled once. docs/python.md describes these names."""

TYPE_CHECKING = False  # Every pod's start passes through this file, so it imports nothing.
if TYPE_CHECKING:
    from compilecache.local.library import clear_local_cache, compile_cache, load_compile_cache, save_compile_cache
    from compilecache.protocol.outcomes import Result

__all__ = ["Result", "clear_local_cache", "compile_cache", "load_compile_cache", "save_compile_cache"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__("compilecache.local.library", fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
