"""Keeps glibc from sitting on freed frames. Only for a process of our own, and nothing happens without glibc."""

from collections.abc import Callable
from functools import cache

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Makes all threads use one heap. Otherwise each gets its own, and keeps megabytes in it."""
    _glibc("mallopt")(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Gives freed memory back to the system. Otherwise an idle process stays as large as its last transfer made it."""
    _glibc("malloc_trim")(0)


@cache
def _glibc(function: str) -> Callable[..., object]:
    try:
        import ctypes

        return ctypes.CDLL(None)[function]
    except (ImportError, OSError, AttributeError):
        return lambda *_: None
