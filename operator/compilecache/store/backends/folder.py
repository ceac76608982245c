"""A store in a folder, on any mount: it gets by without rename, link, flock, chmod and overwrite.

A blob is written as NAME.part and then renamed. Where renaming is refused, an empty NAME.done says that
NAME.part is complete.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import Backend, Blob, TransientError, VanishedError
from compilecache.store.backends.lease import lease_by_creating
from compilecache.support import disk

_PART, _DONE = ".part", ".done"
_GONE = (errno.ENOENT, errno.ESTALE)
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM, errno.EXDEV, errno.EACCES)
_TRANSIENT = (errno.EIO, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET, errno.EHOSTDOWN)
_ATTEMPTS = 5


class FolderBackend(Backend):
    def __init__(self, path: str) -> None:
        self.location = os.path.abspath(path)

    def blobs(self, folder: str) -> list[Blob]:
        with self._errors("list", folder):
            found = {blob.name: blob for blob in self._walk(folder)}
        for done in [name for name in found if name.endswith(_DONE)]:
            name = done.removesuffix(_DONE)
            if part := found.pop(name + _PART, None):
                found[name] = Blob(name, part.size, found.pop(done).mtime)
        return sorted(found.values(), key=lambda blob: blob.name)

    def _walk(self, folder: str) -> Iterator[Blob]:
        # What vanishes during a listing may have been replaced by something that the listing missed.
        for _ in range(_ATTEMPTS):
            listing = self._listing(folder)
            if all(listing.values()):
                break
        for name, info in listing.items():
            if info and stat.S_ISDIR(info.st_mode):
                yield from self._walk(f"{folder}/{name}")
            elif info and stat.S_ISREG(info.st_mode):
                yield Blob(f"{folder}/{name}", info.st_size, info.st_mtime)

    def _listing(self, folder: str) -> dict[str, os.stat_result | None]:
        listing: dict[str, os.stat_result | None] = {}
        with _unless(_GONE):
            listing = dict.fromkeys(os.listdir(self._path(folder)))
        for name in listing:
            with _unless(_GONE):
                listing[name] = os.lstat(self._path(f"{folder}/{name}"))
        return listing

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._errors("read", name):
            for path in (self._path(name), self._path(name + _PART)):
                with _unless(_GONE), open(path, "rb") as file:
                    file.seek(offset if offset >= 0 else max(0, os.fstat(file.fileno()).st_size + offset))
                    return file.read(size)
        raise VanishedError(name)

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        part = self._path(name + _PART)
        with self._errors("write", name):
            fd = self._create(part)
        try:
            try:
                for chunk in chunks:  # Outside the guard, since an error in making the chunks is not the store's.
                    with self._errors("write", name):
                        disk.write_all(fd, chunk)
                        disk.start_writeback(fd, len(chunk))
                with self._errors("write", name), _unless(_UNSUPPORTED):
                    os.fsync(fd)
            finally:
                with self._errors("write", name):
                    os.close(fd)
            with self._errors("write", name):
                self._commit(name)
        except BaseException:
            with suppress(OSError):
                os.unlink(part)
            raise

    def _commit(self, name: str) -> None:
        with _unless(_UNSUPPORTED):
            os.rename(self._path(name + _PART), self._path(name))
            return
        self.mark(name + _DONE)

    def mark(self, name: str) -> None:
        self._create_empty(name)

    def _create_empty(self, name: str) -> bool:
        with self._errors("write", name), suppress(FileExistsError):
            os.close(self._create(self._path(name)))
            return True
        return False

    def delete(self, name: str) -> None:
        with self._errors("delete", name):
            if not _unlinked(self._path(name)):  # On some mounts, looking for a missing name costs four requests.
                _unlinked(self._path(name + _DONE))
                _unlinked(self._path(name + _PART))
        if name.count("/") > 1:
            with suppress(OSError):  # Succeeds once a key's last file has gone.
                os.rmdir(os.path.dirname(self._path(name)))

    def free_bytes(self, name: str = "") -> int | None:
        return disk.free_bytes(self.location)

    def is_fuse_mount(self) -> bool:
        return disk.filesystem_of(self.location).startswith("fuse")

    def lease(self, name: str) -> AbstractContextManager[bool]:
        # On FUSE, a file that is kept open does not reach the bucket, and deleting it leaves a hidden one behind.
        return lease_by_creating(self, name, self._create_empty) if self.is_fuse_mount() else self._renewed_lease(name)

    @contextmanager
    def _renewed_lease(self, name: str) -> Iterator[bool]:
        from filelock import SoftFileLease, Timeout

        lease = SoftFileLease(self._path(name), mode=0o644)
        try:
            lease.acquire(blocking=False)
            granted = True
        except OSError as error:
            granted = not isinstance(error, Timeout)  # A mount that cannot do leases must not stop compaction.
        try:
            yield granted
        finally:
            with suppress(OSError):
                lease.release()

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _create(self, path: str) -> int:
        """Opens a new file that whoever may read its folder may read, whatever our umask."""
        attempts = _ATTEMPTS  # Retention may remove the empty folder at any moment.
        while True:
            try:
                mode = _make_folder(os.path.dirname(path)) & 0o644
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
                break
            except FileNotFoundError:
                if not (attempts := attempts - 1):
                    raise
        with suppress(OSError):
            os.fchmod(fd, mode)
        return fd

    @contextmanager
    def _errors(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                reason = ErrorReason.STORE_FULL
            elif action in ("write", "delete") and error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
                reason = ErrorReason.STORE_UNWRITABLE
            else:
                reason = ErrorReason.STORE_UNAVAILABLE
            cause = error.strerror or error
            kind = TransientError if error.errno in _TRANSIENT else CacheError
            raise kind(reason, f"cannot {action} {self._path(name)} as uid {os.getuid()}: {cause}") from error


def _unlinked(path: str) -> bool:
    with _unless(_GONE):
        os.unlink(path)
        return True
    return False


def _make_folder(path: str) -> int:
    """Returns the folder's mode. A new one takes its parent's, so that pods under other uids can add to it."""
    with suppress(FileNotFoundError):
        return os.stat(path).st_mode
    inherited = _make_folder(os.path.dirname(path))
    with suppress(FileExistsError):
        os.mkdir(path)
        if not inherited & stat.S_ISVTX:  # /tmp is open to all, but what is made there should not be.
            with suppress(OSError):
                os.chmod(path, stat.S_IMODE(inherited) | stat.S_IRWXU)
    return os.stat(path).st_mode


@contextmanager
def _unless(errnos: tuple[int, ...]) -> Iterator[None]:
    """Skips the rest of the block on one of these errors."""
    try:
        yield
    except OSError as error:
        if error.errno not in errnos:
            raise
