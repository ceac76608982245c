"""A cache root holds one key's files at a time, since a graph from another key would give wrong results.

Each key that uses a root leaves an empty file in its state folder. The file's time is that of the key's last use, and
a process that is compiling into the root keeps a shared lock on it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from compilecache.agent.cache import Cache
from compilecache.agent.clear import cache_paths, unknown_contents
from compilecache.agent.root import remove_tree, try_lock
from compilecache.api.outcomes import CacheError, Trouble
from compilecache.support.text import shown


def take_over(cache: Cache) -> str:
    """For a load, with the root's lock held. Sets aside what other keys have left, and returns a note if it did."""
    root, others = cache.root, _other_keys(cache)
    _refuse_if_in_use(cache, others)
    ledgers = root.folders(b"ledger")
    # The first release left only ledgers, whose names do not tell another key from another store.
    was_shared = not root.folders(b"key") and set(ledgers) - {root.ledger_path(cache.ledger_scope)}
    moved = False
    if others or was_shared:
        moved = _set_aside(cache)
        for path in ledgers + others:
            os.unlink(path)
    _record_use(cache)
    return f"the files of another key were moved to {shown(root.previous)}" if moved else ""


def join(cache: Cache) -> int | None:
    """For a save, with the root's lock held. Returns when another key last used the root: older files are not ours."""
    others = _other_keys(cache)
    _refuse_if_in_use(cache, others)
    _record_use(cache)
    return max((os.stat(path).st_mtime_ns for path in others), default=None)


def is_ours(cache: Cache) -> bool:
    return not _other_keys(cache)


@contextmanager
def held(cache: Cache) -> Iterator[None]:
    """Keeps other keys from taking the root over during the block, if it is ours."""
    fd = None
    with suppress(OSError, CacheError), cache.root.locked(cache.load_timeout):
        if is_ours(cache):
            try_lock(fd := os.open(own_file(cache), os.O_RDONLY), fcntl.LOCK_SH)
    try:
        yield
    finally:
        if fd is not None:
            with suppress(OSError):
                os.utime(fd)
            os.close(fd)


def _set_aside(cache: Cache) -> bool:
    root = cache.root
    unknown = {b"%s/%s" % (root.path, os.fsencode(name)) for name in unknown_contents(root)}
    if paths := [path for path in cache_paths(root) - unknown if os.path.lexists(path)]:
        root.refuse_if_precious()
        remove_tree(root.previous)
    for path in paths:
        target = root.previous + path.removeprefix(root.path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(path, target)
    return bool(paths)


def _refuse_if_in_use(cache: Cache, others: list[bytes]) -> None:
    for path in others:
        with open(path, "rb") as file:
            if not try_lock(file.fileno()):
                cause = f"{cache.root} is in use under another key; give each key a folder of its own"
                raise CacheError(Trouble.LOCAL_ERROR, cause)


def _record_use(cache: Cache) -> None:
    with suppress(OSError), open(own_file(cache), "ab") as file:
        os.utime(file.fileno())


def _other_keys(cache: Cache) -> list[bytes]:
    try:
        return [path for path in cache.root.folders(b"key") if path != own_file(cache)]
    except OSError:
        return []


def own_file(cache: Cache) -> bytes:
    return b"%s/key-%s" % (cache.root.state, cache.key.id.encode())
