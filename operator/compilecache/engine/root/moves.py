"""Moves a staged tree into a cache root: all of it, or none."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from compilecache.engine.root import CacheRoot, remove_tree
from compilecache.frameworks.units import STATE_FOLDER
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.text import shown

Move = tuple[bytes, bytes]

_COMPLETE = b"/complete"


@contextmanager
def staging_area(root: CacheRoot) -> Iterator[bytes]:
    """Yields a path to stage in, on the root's own mount. Hold the lock: it first finishes what killed loads left."""
    for leftover in root.state_paths(b"staging"):
        with suppress(OSError):  # A load that was killed between two renames may have left half of a unit in the root.
            _move(_missing(leftover + _COMPLETE, root.path), [])
        remove_tree(leftover)
    path = root.new_folder(b"staging")
    try:
        yield path + b"/tree"
    finally:
        remove_tree(path)


def add_missing(staging: bytes, root: CacheRoot) -> None:
    complete = os.path.dirname(staging) + _COMPLETE
    os.rename(staging, complete)
    done: list[Move] = []
    try:
        _move(_missing(complete, root.path), done)
    except BaseException:
        _undo(done)
        raise


def replace(staging: bytes, root: CacheRoot) -> None:
    """Swaps what is in the root and not the root itself, which may be a mount point."""
    backup = root.new_folder(b"backup")
    done: list[Move] = []
    try:
        _move(_missing(root.path, backup), done)
        _move(_missing(staging, root.path), done)
    except BaseException as error:
        try:
            _undo(done)
        except OSError as second:
            raise CacheError(
                ErrorReason.LOCAL_ERROR,
                f"the swap failed ({error}) and so did undoing it ({second.strerror}); "
                f"what is missing from the old folder is kept in {shown(backup)}",
            ) from second
        os.rmdir(backup)
        raise
    remove_tree(backup)


def _missing(source: bytes, target: bytes) -> Iterator[Move]:
    """Yields the fewest renames that bring over what the target lacks.

    JAX needs an entry's time first, so they are sorted.
    """
    pending = [(source + b"/" + name, target + b"/" + name) for name in os.listdir(source) if name != STATE_FOLDER]
    for old, new in pending:
        if not os.path.lexists(new):
            yield old, new
        elif stat.S_ISDIR(os.lstat(old).st_mode) and stat.S_ISDIR(os.lstat(new).st_mode):
            pending += [(old + b"/" + name, new + b"/" + name) for name in sorted(os.listdir(old))]


def _move(moves: Iterator[Move], done: list[Move]) -> None:
    for old, new in moves:
        os.rename(old, new)
        done.append((old, new))


def _undo(done: list[Move]) -> None:
    for old, new in reversed(done):
        os.rename(new, old)
