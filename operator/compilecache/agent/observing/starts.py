"""Notices the model's starts, with no help from the operator.

The model mounts a subPath of our volume. The kubelet makes that folder just before each start, unless it exists.
"""

import os
from contextlib import suppress

from msgspec import Struct

from compilecache.api.names import START_MARK
from compilecache.engine.root import CacheRoot

_MOUNTED_AFTER = 2.0  # Seconds. Until the kubelet has mounted the folder, it must keep its name.


class Start(Struct, frozen=True):
    at: float
    ctime: int  # The same moment, for comparing with files.


def new_start(root: CacheRoot, latest: Start, now: float) -> Start | None:
    """Returns the start that has come since `latest`, if any. It also makes way for the next one's folder."""
    mark = os.path.join(root.path, START_MARK.encode())
    try:
        info = os.stat(mark)
    except OSError:
        return None
    if info.st_ctime_ns != latest.ctime:
        return Start(info.st_mtime, info.st_ctime_ns)
    if abs(now - latest.at) > _MOUNTED_AFTER:
        forget(root)
    return None


def forget(root: CacheRoot) -> None:
    """Moves the folder away. If it were removed, a container that is still being made could not mount it."""
    mark = os.path.join(root.path, START_MARK.encode())
    with suppress(OSError):
        os.rename(mark, b"%s-%s" % (mark, os.urandom(6).hex().encode()))
