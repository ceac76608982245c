"""What the os module leaves to its callers."""

import os
from contextlib import suppress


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


def write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, data[written:])


def start_writeback(fd: int, size: int) -> None:
    """Of the last `size` bytes written, so that the final fsync has little left to wait for."""
    if size and hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # Linux keeps dirty pages whatever this says, and starts writing them.
            os.posix_fadvise(fd, os.lseek(fd, 0, os.SEEK_CUR) - size, size, os.POSIX_FADV_DONTNEED)
