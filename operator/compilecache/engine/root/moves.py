"""Moves files between cache roots: single units, and staged trees, which arrive whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from compilecache.engine.root import CacheRoot, remove_path, remove_tree
from compilecache.frameworks.units import STATE_FOLDER, Unit, ancestors
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.text import shown

Move = tuple[bytes, bytes]

_COMPLETE = b"/complete"


@contextmanager
def staging_area(root: CacheRoot) -> Iterator[bytes]:
    """Yields a path to stage in, on the root's own mount. Hold the lock."""
    finish_killed_loads(root)
    path = root.new_folder(b"staging")
    try:
        yield path + b"/tree"
    finally:
        remove_tree(path)


def finish_killed_loads(root: CacheRoot) -> None:
    """A load that was killed between two renames may have left half of a unit in the root. Hold the lock."""
    for leftover in root.state_paths(b"staging"):
        with suppress(OSError):
            _move(_missing(leftover + _COMPLETE, root.path), [])
        remove_tree(leftover)


def add_missing(staging: bytes, root: CacheRoot) -> None:
    complete = os.path.dirname(staging) + _COMPLETE
    os.rename(staging, complete)
    done: list[Move] = []
    try:
        _move(_missing(complete, root.path), done)
    except BaseException:
        _undo(done)
        raise


def add_what_may_move(source: bytes, root: CacheRoot) -> bool:
    """Returns whether that was all that the root lacked. Another user's folder cannot be moved."""
    has_moved_all = True
    for old, new in _missing(source, root.path):
        try:
            os.rename(old, new)
        except OSError:
            has_moved_all = False
    return has_moved_all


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


def make_folders(folders: Iterable[bytes], root: bytes, any_uid: bool) -> None:
    for folder in sorted(folders):
        with suppress(FileExistsError):
            os.mkdir(path := b"%s/%s" % (root, folder))
            if any_uid:
                os.chmod(path, 0o777)


def move_unit(unit: Unit, source: bytes, target: bytes, any_uid: bool) -> None:
    paths = own_paths(unit)
    make_folders([b"", *ancestors(paths)], target, any_uid)
    for path in paths:
        os.rename(b"%s/%s" % (source, path), b"%s/%s" % (target, path))
    _remove_emptied_folders(unit, source)


def remove_unit(unit: Unit, root: bytes) -> None:
    for path in own_paths(unit):
        discard(b"%s/%s" % (root, path))
    _remove_emptied_folders(unit, root)


def discard(path: bytes) -> None:
    """Removes a path. If it holds another user's folder, the rest gets a name that nothing looks for."""
    remove_path(path)
    with suppress(OSError):
        rename_out_of_sight(path)


def rename_out_of_sight(path: bytes) -> bytes:
    os.rename(path, new := b"%s/.staging-%s" % (os.path.dirname(path), os.urandom(6).hex().encode()))
    return new


def own_paths(unit: Unit) -> list[bytes]:
    """Returns the unit's folder, which one rename moves whole, and its entries outside that."""
    is_a_folder = unit.name.endswith(b"/") and unit.name.count(b"/") > 1
    outside = [entry.path for entry in unit.entries if not (is_a_folder and (entry.path + b"/").startswith(unit.name))]
    return outside if len(outside) == len(unit.entries) else [unit.name.rstrip(b"/"), *outside]


def _remove_emptied_folders(unit: Unit, root: bytes) -> None:
    """Removes the folders of a unit that has several. Empty, they would look like a compile that has begun."""
    depth = max(unit.name.count(b"/") - 1, 1)
    for folder in sorted(ancestors(own_paths(unit)), reverse=True) if unit.name.endswith(b"/") else ():
        if folder.count(b"/") >= depth:
            with suppress(OSError):
                os.rmdir(b"%s/%s" % (root, folder))
