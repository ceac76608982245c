"""What the os module leaves to its callers."""

import fcntl
import os
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from compilecache.support.text import read_text

_BLOCK = 4096
_NO_ACCESS_TIME = getattr(os, "O_NOATIME", 0)


def free_bytes(path: str) -> int | None:
    """Returns the free space of the mount that holds `path` or would hold it. None if it does not say."""
    try:
        usage = os.statvfs(_nearest_existing(path))
    except OSError:
        return None
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None


def filesystem_of(path: str) -> str:
    """Returns the type of the mount that holds `path` or would hold it. Empty if that cannot be told."""
    try:
        device = os.stat(_nearest_existing(path)).st_dev
    except OSError:
        return ""
    return next((mount.kind for mount in mounts() if mount.device == f"{os.major(device)}:{os.minor(device)}"), "")


class Mount(NamedTuple):
    device: str
    source: str  # The folder or file of its filesystem that it shows. That follows a rename or a removal.
    place: str
    kind: str


def mounts() -> list[Mount]:
    """Returns this process's mounts, and touches none of them."""
    lines = (line.partition(" - ") for line in read_text("/proc/self/mountinfo").splitlines())
    return [Mount._make([*place.split()[2:5], kind.split()[0]]) for place, _, kind in lines]


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def keeps_access_times(folder: bytes) -> bool:
    """Whether reads show in access times here.

    It tries one, since a sandbox may keep none whatever its mount's flags say.
    """
    import tempfile

    with suppress(OSError), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"x")
        os.utime(file.fileno(), (1, 1))
        os.pread(file.fileno(), 1, 0)
        return os.fstat(file.fileno()).st_atime != 1
    return False


def open_noatime(path: str | bytes, flags: int) -> int:
    """Like os.open, but reads leave the access time alone. That is only allowed to the file's owner."""
    try:
        return os.open(path, flags | _NO_ACCESS_TIME)
    except PermissionError:
        return os.open(path, flags)


def open_models_file(path: bytes) -> BinaryIO:
    """Opens a file for reading without changing its access time, and without blocking if it is a pipe."""
    return open(path, "rb", opener=lambda name, flags: open_noatime(name, flags | os.O_NONBLOCK))


def write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, data[written:])


def write_with_holes(fd: int, data: memoryview, offset: int) -> None:
    """Writes into a new file, and leaves out blocks of zeros. The caller must set the file's size."""
    content = bytes(data)
    for start in range(0, len(content), _BLOCK) if content.count(0) < len(content) else ():
        if (block := content[start : start + _BLOCK]).count(0) < len(block):
            os.lseek(fd, offset + start, os.SEEK_SET)
            write_all(fd, block)


def start_writeback(fd: int, size: int) -> None:
    """Starts writing the last `size` bytes to disk, so that the final fsync has little left to wait for."""
    if size and hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # Linux keeps dirty pages whatever this says, and starts writing them.
            os.posix_fadvise(fd, os.lseek(fd, 0, os.SEEK_CUR) - size, size, os.POSIX_FADV_DONTNEED)


def modified_at(path: bytes) -> int:
    """Returns a path's mtime in nanoseconds, or zero if it is not there."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # On a mount without locks, each step is still safe on its own.
    return True
