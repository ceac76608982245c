"""A real mount that behaves like a poor shared volume. It refuses rename, link, flock, chmod and overwrite.

Every operation can be delayed, and all of them hang while a file named "hang" exists in the backing folder. With
"hang-listings" only listings do, so a container can still mount it.
"""

import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager

from hack.testbed.cluster import REPOSITORY, eventually


def can_mount():
    return os.geteuid() == 0 and os.path.exists("/dev/fuse")


@contextmanager
def poor_mount(backing, mountpoint, delay=0.0):
    for folder in (backing, mountpoint):
        folder.mkdir(exist_ok=True)
    with subprocess.Popen([sys.executable, "-m", __name__, backing, mountpoint, str(delay)], cwd=REPOSITORY) as server:
        try:
            eventually(lambda: os.path.ismount(mountpoint), 20, 0.05)
            yield mountpoint
        finally:
            subprocess.run(["umount", "--lazy", mountpoint], check=False)
            server.kill()


def serve(backing, mountpoint, delay):
    import mfusepy

    def operation(work):
        def delayed(_, path, *arguments):
            time.sleep(delay)
            while os.path.exists(f"{backing}/hang"):
                time.sleep(0.05)
            return work(backing + path, *arguments)

        return delayed

    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "refused")

    def attributes(source, prefix):
        return {name: getattr(source, name) for name in dir(source) if name.startswith(prefix)}

    def describe(path, *_):
        info = os.lstat(path)
        return attributes(info, "st_") | {f"st_{kind}time": info.st_mtime_ns for kind in "amc"}

    def listing(path, _):
        while os.path.exists(f"{backing}/hang-listings"):
            time.sleep(0.05)
        return [".", "..", *os.listdir(path)]

    def open_for_reading(path, flags):
        return refuse() if flags & os.O_ACCMODE != os.O_RDONLY else os.open(path, flags)

    class Volume(mfusepy.Operations):
        use_ns = True
        getattr = operation(describe)
        readdir = operation(listing)
        statfs = operation(lambda path: attributes(os.statvfs(path), "f_"))
        mkdir, rmdir, unlink = operation(os.mkdir), operation(os.rmdir), operation(os.unlink)
        create = operation(lambda path, mode, *_: os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        open = operation(open_for_reading)
        read = operation(lambda _, size, offset, fd: os.pread(fd, size, offset))
        write = operation(lambda _, data, offset, fd: os.pwrite(fd, data, offset))
        release = operation(lambda _, fd: os.close(fd) or 0)
        rename = link = symlink = chmod = chown = truncate = flock = utimens = operation(refuse)

    options = {"big_writes": True, "hard_remove": True} if mfusepy.fuse_version_major == 2 else {}
    mfusepy.FUSE(Volume(), mountpoint, foreground=True, **options)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], float(sys.argv[3]))
