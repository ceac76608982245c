"""A cache root holds one key's files at a time, since a graph from another key would give wrong results.

Each key that uses a root leaves a file in its state folder, whose time is that of the key's last use. A process that
is compiling into the root keeps a shared lock on that file. It also leaves a byte in it, which tells if it was killed.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import structs

from compilecache.engine.cache import Cache
from compilecache.engine.root import SEEDED, CacheRoot, read_ledger_at, remove_tree
from compilecache.engine.root.clear import in_inductors_defaults
from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.disk import try_lock
from compilecache.support.text import shown


def take_over(cache: Cache) -> str:
    """Sets aside what other keys have left, and returns a note if it did. A load calls it with the root's lock held."""
    root, moved = cache.root, False
    if others := _idle_other_keys(cache):
        moved = _set_aside(root)
        for path in root.state_paths(b"ledger") + others:
            os.unlink(path)
    _touch(own_file(cache))
    return f"the files of another key were moved to {shown(root.previous)}" if moved else ""


def register_saver(cache: Cache) -> int | None:
    """Records this key's use of the root, and returns when another key last used it.

    Files that are older than that are not ours. A save calls it with the root's lock held.
    """
    if not cache.program and any(path.startswith(own_file(cache) + b"-") for path in _other_keys(cache)):
        return None  # A bare save sees no program, and trusts the key's name.
    others = _idle_other_keys(cache)
    _touch(own_file(cache))
    return max((os.stat(path).st_mtime_ns for path in others), default=None)


def is_ours(cache: Cache) -> bool:
    return not _other_keys(cache)


def is_idle(cache: Cache) -> bool:
    """Whether no process of our key is compiling into the root."""
    with suppress(FileNotFoundError), open(own_file(cache), "rb") as file:
        return try_lock(file.fileno())
    return False


def own_file(cache: Cache) -> bytes:
    return b"%s/key-%s" % (cache.root.state, "-".join(filter(None, (cache.key.id, cache.program))).encode())


def disown(root: CacheRoot) -> None:
    """Records that the root may hold files of an unknown key, so that the next load sets them aside."""
    _touch(root.state + b"/key-unknown")


@contextmanager
def held(cache: Cache) -> Iterator[None]:
    """Keeps other keys from taking the root over during the block, if it is ours."""
    fd = None
    with suppress(OSError, CacheError), cache.root.locked(cache.settings.load_timeout):
        if is_ours(cache):
            # Not open for writing, since a save tries its leases on this file.
            try_lock(fd := os.open(own_file(cache), os.O_RDONLY), fcntl.LOCK_SH)
            os.truncate(own_file(cache), 1)
    try:
        yield
    finally:
        if fd is not None:
            with suppress(OSError):
                if try_lock(fd):  # No other process of this key is using the root.
                    os.truncate(own_file(cache), 0)
            os.close(fd)


def _idle_other_keys(cache: Cache) -> list[bytes]:
    """Returns the files of the other keys that have used the root. Raises CacheError if one is still using it."""
    _record_the_first_releases_use(cache)
    for path in (others := _other_keys(cache)):
        with open(path, "rb") as file:
            if not try_lock(file.fileno()):
                cause = f"{cache.root} is in use under another key; give each key a folder of its own"
                raise CacheError(ErrorReason.LOCAL_ERROR, cause)
            if file.read(1):  # Its process was killed, so any file up to now may be that key's.
                os.truncate(path, 0)
    return others


def _record_the_first_releases_use(cache: Cache) -> None:
    """Records an unknown key if the first release has used this root.

    That release left only ledgers, and a ledger's name does not tell another key from the same key in another store.
    """
    root = cache.root
    scopes = [structs.replace(cache, key=key).ledger_scope for key in (cache.key, cache.former_key) if key]
    ours = {root.ledger_path(scope) for scope in (*scopes, SEEDED)}
    if not root.state_paths(b"key") and set(root.state_paths(b"ledger")) - ours:
        disown(root)


def _other_keys(cache: Cache) -> list[bytes]:
    try:
        return [path for path in cache.root.state_paths(b"key") if path != own_file(cache)]
    except OSError:
        return []


def _set_aside(root: CacheRoot) -> bool:
    """Moves another key's files out of the way, and returns whether there were any.

    It takes the frameworks' folders. Elsewhere it takes only what was saved or restored, since the rest may be the
    user's.
    """
    frameworks = {name.encode() for name in FRAMEWORKS}.intersection(os.listdir(root.path))
    folders = {b"%s/%s" % (root.path, name) for name in frameworks} | in_inductors_defaults(root)
    recorded = {name for ledger in root.state_paths(b"ledger") for name in read_ledger_at(ledger)}
    units = (unit for unit in root.scan().units.values() if unit.name in recorded and unit.files)
    files = (b"%s/%s" % (root.path, entry.path) for unit in units for entry in unit.entries)
    inside = tuple(folder + b"/" for folder in folders)
    if paths := [*folders, *(path for path in files if not path.startswith(inside))]:
        root.refuse_home_or_checkout()
        remove_tree(root.previous)
    for path in paths:
        target = root.previous + path.removeprefix(root.path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(path, target)
    return bool(paths)


def _touch(path: bytes) -> None:
    with suppress(OSError), open(path, "ab") as file:
        os.utime(file.fileno())
