"""Empties a cache root."""

import os
from contextlib import suppress

from compilecache.agent.root import CacheRoot, remove_tree
from compilecache.api import names
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cache.frameworks import TEMP
from compilecache.cache.scan import scan
from compilecache.cache.units import tally
from compilecache.support.quantities import counted, format_size


def clear(root: CacheRoot, dry_run: bool = False) -> Result:
    if not (os.path.lexists(root.path) and os.listdir(root.path)):
        return Result("skipped", message=f"there is nothing in {root}")
    _check_is_a_root(root)
    size, files, _ = tally(scan(root.path).units.values())
    if not dry_run:
        with root.locked():
            remove_caches(root)
            remove_tree(root.previous)
            root.remove_abandoned_roots()
            for ledger in root.folders(b"ledger"):
                os.unlink(ledger)
        if left := tally(scan(root.path).units.values()).files:
            raise CacheError(Trouble.LOCAL_ERROR, f"{counted(left, 'file')} in {root} could not be removed")
    message = f"{'would remove' if dry_run else 'removed'} {counted(files, 'file')} ({format_size(size)}) from {root}"
    return Result("skipped" if dry_run else "cleared", files=files, bytes=size, message=message)


def remove_caches(root: CacheRoot, keep_folders: bool = False) -> None:
    for path in cache_paths(root):
        with suppress(OSError):
            os.unlink(path)
        remove_tree(path, keep_top=keep_folders)


def cache_paths(root: CacheRoot) -> set[bytes]:
    """TMPDIR also holds the files of whatever is running, so only Inductor's header counts there."""
    temp = b"%s/%s" % (root.path, TEMP.name.encode())
    paths = {b"%s/%s" % (root.path, name) for name in os.listdir(root.path)} - {root.state, temp}
    with suppress(OSError):
        paths |= {b"%s/%s/precompiled_headers" % (temp, n) for n in os.listdir(temp) if n.startswith(b"torchinductor_")}
    return paths


def unknown_contents(root: CacheRoot) -> set[str]:
    """What may be the user's own, in a folder that no cache has been saved from or loaded into."""
    held = set(os.listdir(str(root)))
    was_used = names.STATE_FOLDER in held and root.folders(b"ledger")
    return set() if was_used else held - {*names.FRAMEWORK_NAMES, TEMP.name, names.STATE_FOLDER}


def _check_is_a_root(root: CacheRoot) -> None:
    root.refuse_if_precious()
    if unknown := unknown_contents(root):
        cause = f"it holds {min(unknown)}, and no cache has been saved from it or loaded into it"
        raise CacheError(Trouble.LOCAL_ERROR, f"{root} is not a cache root: {cause}")
