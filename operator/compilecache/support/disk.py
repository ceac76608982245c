"""What the os module leaves to its callers."""

import os
from contextlib import suppress

_NO_ACCESS_TIME = getattr(os, "O_NOATIME", 0)


def free_bytes(path: str) -> int | None:
    """Of the mount that holds `path` or would hold it; None if it does not say."""
    import psutil

    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    try:
        usage = psutil.disk_usage(path)
    except OSError:
        return None
    return usage.free if usage.total else None


def open_unseen(path: str | bytes, flags: int) -> int:
    """Like os.open, but reads leave the access time alone. That is only allowed to the file's owner."""
    try:
        return os.open(path, flags | _NO_ACCESS_TIME)
    except PermissionError:
        return os.open(path, flags)


def write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, data[written:])


def start_writeback(fd: int, size: int) -> None:
    """Of the last `size` bytes written, so that the final fsync has little left to wait for."""
    if size and hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # Linux keeps dirty pages whatever this says, and starts writing them.
            os.posix_fadvise(fd, os.lseek(fd, 0, os.SEEK_CUR) - size, size, os.POSIX_FADV_DONTNEED)
