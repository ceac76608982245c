"""Keeps glibc from sitting on freed frames. Only for a process of our own, and nothing happens without glibc."""

from collections.abc import Callable
from functools import cache

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Otherwise each thread gets a heap, and keeps megabytes in it."""
    _glibc("mallopt")(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """For before a sleep. Otherwise an idle process stays as large as its last transfer made it."""
    _glibc("malloc_trim")(0)


@cache
def _glibc(function: str) -> Callable[..., object]:
    try:
        import ctypes

        return ctypes.CDLL(None)[function]
    except (ImportError, OSError, AttributeError):
        return lambda *_: None
