"""Puts into the root the caches that an earlier container has copied from the model's image."""

import os
import stat
from contextlib import suppress

from compilecache.agent.cache import Cache
from compilecache.agent.root import SEEDED, Record
from compilecache.api.names import SEED_FOLDER
from compilecache.cache.scan import scan
from compilecache.cache.units import tally


def plant(cache: Cache) -> int:
    """Returns how many files it added. They are links, so that healing can clear the root and plant them again."""
    root = cache.root
    if not os.path.isdir(source := os.path.join(root.path, SEED_FOLDER.encode())):
        return 0
    seeds, present = scan(source, extras=root.extras).units, scan(root.path, extras=root.extras).units
    # Two versions of a unit are never mixed.
    taken = {name for name in seeds if name in present and tally([present[name]]).files}
    left_out = {entry.path for name in taken for entry in seeds[name].entries}
    added = 0
    for folder, folders, files in os.walk(source):  # Not only units: downloads, which are never saved, are needed most.
        for name in folders + files:
            path = os.path.join(folder, name).removeprefix(source + b"/")
            with suppress(FileExistsError, NotADirectoryError):
                added += path not in left_out and _add(b"%s/%s" % (source, path), b"%s/%s" % (root.path, path))
    now = scan(root.path, extras=root.extras).units
    planted = (now[name] for name in (seeds.keys() - taken) & now.keys())
    root.write_ledger(SEEDED, {unit.name: Record(0, 0, b"", unit.fingerprint(), 0) for unit in planted})
    return added


def _add(source: bytes, target: bytes) -> bool:
    """Returns whether that was a file."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        os.chmod(target, 0o777)  # For the model's user, whoever that is.
    elif stat.S_ISLNK(mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(mode):
        os.link(source, target, follow_symlinks=False)
    return stat.S_ISREG(mode)
