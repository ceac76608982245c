"""Where a local process's TMPDIR points, so that Inductor's header lands in the cache root."""

import os
from contextlib import suppress

from compilecache.cache.frameworks import TEMP
from compilecache.cache.key import hashed

# A Unix socket's path ends at 107 bytes, and Ray puts one 68 characters below TMPDIR.
_LONGEST = 39


def short_path(root: str) -> str:
    """Returns the root's own tmp folder, or the name of a link to it if that path is too long."""
    folder = f"{root}/{TEMP.name}"
    return folder if len(os.fsencode(folder)) <= _LONGEST else f"/tmp/cc-{hashed([os.geteuid(), os.fsencode(root)])}"


def prepare(path: str, root: str) -> bool:
    """Makes the link, if `path` is one. False if it cannot be made, or if another user has taken its name."""
    if path == (folder := f"{root}/{TEMP.name}"):
        return True
    with suppress(OSError):
        os.symlink(folder, path)
    with suppress(OSError):
        if os.lstat(path).st_uid == os.geteuid() and os.readlink(path) == folder:
            os.utime(path, follow_symlinks=False)  # A cleaner of /tmp would remove a link that looks old.
            return True
    return False
