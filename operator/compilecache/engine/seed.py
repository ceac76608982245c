"""Puts into the root the caches that an earlier container has copied from the model's image."""

import os
import stat
from contextlib import suppress

from compilecache.api.names import SEED_FOLDER
from compilecache.engine.cache import Cache
from compilecache.engine.root import SEEDED, CacheRoot, Record, is_unchanged, remove_tree
from compilecache.frameworks.scan import scan


def link_seeds(cache: Cache) -> int:
    """Links the seeds into the root, and returns how many files it added.

    The copies stay, so that healing can do it again.
    """
    root = cache.root
    if not os.path.isdir(source := os.path.join(root.path, SEED_FOLDER.encode())):
        return 0
    seeds, present = scan(source, extras=root.extras).units, root.scan_with_seeds().units
    if not (first := root.read_ledger(SEEDED)):
        first = {name: Record(0, 0, b"", unit.fingerprint(), 0) for name, unit in seeds.items()}
        os.makedirs(root.state, exist_ok=True)  # The load may have been skipped.
        root.write_ledger(SEEDED, first)
    # Two versions of a unit are never mixed. And a model that writes to a seed in place changes our copy too.
    taken = {name for name in seeds if name in present and present[name].files}
    changed = {name for name, unit in seeds.items() if not is_unchanged(unit, first)}
    return _add_all(source, root.path, {entry.path for name in taken | changed for entry in seeds[name].entries})


def discard(root: CacheRoot) -> None:
    """Deletes our copies, once the model runs another image than the one that they came from."""
    remove_tree(os.path.join(root.path, SEED_FOLDER.encode()))


def _add_all(source: bytes, root: bytes, left_out: set[bytes]) -> int:
    """Adds every file but those left out, and returns their number. After a failure it leaves none.

    It does not go by units, since downloads are needed too and are never part of one.
    """
    added = []
    try:
        for folder, folders, files in os.walk(source):
            for path in (os.path.join(folder, name).removeprefix(source + b"/") for name in folders + files):
                with suppress(FileExistsError, NotADirectoryError):
                    if path not in left_out and _add(b"%s/%s" % (source, path), target := b"%s/%s" % (root, path)):
                        added.append(target)
    except OSError:
        for target in added:
            os.unlink(target)
        raise
    return len(added)


def _add(source: bytes, target: bytes) -> bool:
    """Makes one folder, symbolic link or hard link. Returns whether it was a file."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        os.chmod(target, 0o777)  # For the model's user, whoever that is.
    elif stat.S_ISLNK(mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(mode):
        os.link(source, target, follow_symlinks=False)
    return stat.S_ISREG(mode)
