"""The server's disk. Each store is a plain folder, stores/NAMESPACE/FOLDER, and every name here begins at NAMESPACE.

A file is written in incoming/, synced, and moved into place. So a kill leaves it whole or absent.
"""

import errno
import os
import shutil
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

import psutil

from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import Blob
from compilecache.store.names import part_of
from compilecache.store_server import metrics
from compilecache.store_server.shares import Contents, FileGroup, Shares, file_groups, folder_of_its_key, is_of_a_key
from compilecache.support import disk

_USABLE, _KEPT_FREE = 0.9, 0.05
_FREED_AHEAD = 0.02  # We free this much more than is needed, or every write would list the disk again.
_REFUSAL_HOLDS_FOR = 5.0  # A namespace that has nothing to drop is refused for this long without a listing.
_MOST_FILES, _BYTES_PER_INODE = 100_000, 16 << 10


class Disk:
    """The files of all stores, and their sizes.

    Any thread may call it. It raises OSError, or CacheError from a listing.
    """

    def __init__(self, path: str, size: int, tenants: Callable[[], Collection[str]]) -> None:
        """`size` is the claim's, which a folder on a node's own disk does not enforce."""
        self._stores, self._incoming = f"{path}/stores", f"{path}/incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        for folder in (self._stores, self._incoming):
            _make_durably(folder)
        self._size = min(size, psutil.disk_usage(path).total)
        self._tenants = tenants
        self._folder = FolderBackend(self._stores)
        self._lock = threading.Lock()
        self._uploads: dict[str, tuple[str, int]] = {}  # By their paths: the name, and the bytes reserved.
        self._refused_until: dict[str, float] = defaultdict(float)
        self.used: Counter[str] = Counter()  # By namespace, with its uploads in progress.
        self._records: Counter[str] = Counter()  # The part of that which belongs to no key.
        # Each file counts as this much more, which bounds their number and so the memory of a listing.
        self.file_cost = max(_BYTES_PER_INODE, self._size // _MOST_FILES)
        self._recount()

    @property
    def capacity(self) -> int:
        free = psutil.disk_usage(self._stores).free - self._size * _KEPT_FREE
        return int(max(0, min(self._size * _USABLE, sum(list(self.used.values())) + free)))

    def room_for(self, name: str) -> int:
        """Returns how much more can be uploaded under a name, if need be at the cost of its namespace's other keys."""
        namespace, (folder, variant) = _namespace_of(name), _spared_by(name)
        uploading = sum(size for to, size in list(self._uploads.values()) if _namespace_of(to) == namespace)
        beside = self.blobs(folder) if folder.count("/") > 1 else []
        own = (blob for blob in beside if part_of(blob.name).variant == variant and is_of_a_key(blob.name))
        spared = sum(blob.size + self.file_cost for blob in own) + self._records[namespace]
        return max(0, self._shares(namespace).most_for_the_writer - uploading - spared)

    def blobs(self, folder: str) -> list[Blob]:
        return self._folder.blobs(folder)

    def open(self, name: str) -> int:
        return os.open(f"{self._stores}/{name}", os.O_RDONLY)

    def delete(self, name: str) -> None:
        with self._lock:
            self._delete(name)

    def begin(self, name: str) -> str:
        """Returns the path for an upload, which stands for it until `end`."""
        path = f"{self._incoming}/{os.urandom(12).hex()}"
        with self._lock:
            self._uploads[path] = name, 0
        return path

    def reserve(self, path: str, size: int) -> None:
        """Makes room for more of an upload."""
        with self._lock:
            name, reserved = self._upload(path)
            namespace = _namespace_of(name)
            if self._room < size and time.monotonic() >= self._refused_until[namespace] and size <= self.room_for(name):
                self._make_room(name, size)
            if self._room < size:
                raise OSError(errno.ENOSPC, "the disk is full, and this namespace has nothing more to drop")
            self._uploads[path] = name, reserved + size
            self.used[namespace] += size

    def place(self, path: str) -> bool:
        """Gives a finished upload its name, and returns True. If another file has that name, it returns False."""
        with self._lock:
            name, size = self._upload(path)
            target = f"{self._stores}/{name}"
            if is_free := not os.path.lexists(target):
                _make_durably(os.path.dirname(target))
                os.rename(path, target)
                del self._uploads[path]
                self._records[_namespace_of(name)] += 0 if is_of_a_key(name) else size
        with suppress(FileNotFoundError):  # Also if it was taken: that upload may have been killed before this step.
            _sync(os.path.dirname(target))
        return is_free

    def end(self, path: str) -> None:
        with self._lock:
            self._discard(path)

    def _upload(self, path: str) -> tuple[str, int]:
        if path not in self._uploads:
            raise OSError(errno.ENOSPC, "this namespace is over its share of the disk, and another needed the room")
        return self._uploads[path]

    def _discard(self, path: str) -> None:
        name, reserved = self._uploads.pop(path, ("", 0))
        if reserved:
            self.used[_namespace_of(name)] -= reserved
        with suppress(FileNotFoundError):
            os.truncate(path, 0)  # It may still be open.
            os.unlink(path)

    @property
    def _room(self) -> int:
        return self.capacity - self.used.total()

    def _shares(self, writer: str) -> Shares:
        return Shares(self.used, self.capacity, self._tenants(), writer)

    def _recount(self) -> list[Blob]:
        blobs = [blob for namespace in os.listdir(self._stores) for blob in self.blobs(namespace)]
        used = Counter[str]()
        for name, size in [*self._uploads.values(), *((blob.name, blob.size + self.file_cost) for blob in blobs)]:
            used[_namespace_of(name)] += size
        records = Counter[str]()
        for blob in (blob for blob in blobs if not is_of_a_key(blob.name)):
            records[_namespace_of(blob.name)] += blob.size + self.file_cost
        self.used, self._records = used, records
        return [blob for blob in blobs if blob.name.count("/") >= 2]

    def _make_room(self, name: str, size: int) -> None:
        writer, spared = _namespace_of(name), _spared_by(name)
        candidates = [group for group in file_groups(self._recount()) if (group.folder, group.variant) != spared]
        candidates += [
            FileGroup(_namespace_of(to), path, Contents.UPLOAD, []) for path, (to, _) in self._uploads.items()
        ]
        shares = self._shares(writer)
        for group in shares.eviction_order(candidates):
            is_surplus = group.contents == Contents.KEY and shares.is_over(group.namespace)
            if self._room >= size + (self.capacity * _FREED_AHEAD if is_surplus else 0):
                break
            if group.contents == Contents.UPLOAD:
                self._discard(group.folder)
            for blob in group.blobs:
                self._delete(blob.name)
            metrics.DROPPED_KEYS.labels(group.namespace).inc(group.contents == Contents.KEY)
        if self._room < size:
            self._refused_until[writer] = time.monotonic() + _REFUSAL_HOLDS_FOR

    def _delete(self, name: str) -> None:
        path = f"{self._stores}/{name}"
        with suppress(FileNotFoundError):
            size = os.stat(path).st_size
            os.unlink(path)
            self.used[_namespace_of(name)] -= size + self.file_cost
            self._records[_namespace_of(name)] -= 0 if is_of_a_key(name) else size + self.file_cost
        with suppress(OSError):  # At the first folder that is not empty.
            while (name := os.path.dirname(name)).count("/"):
                os.rmdir(f"{self._stores}/{name}")


class Upload:
    """One file on its way in. Its calls must not overlap, and the last is `close`."""

    def __init__(self, target: Disk, name: str) -> None:
        self._disk = target
        self._path = target.begin(name)
        self._fd: int | None = None

    def write(self, data: bytes) -> int:
        """Appends to the file, and returns its descriptor."""
        self._disk.reserve(self._path, len(data) + (self._disk.file_cost if self._fd is None else 0))
        if self._fd is None:
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o664)
        disk.write_all(self._fd, data)
        disk.start_writeback(self._fd, len(data))
        return self._fd

    def commit(self) -> bool:
        """Syncs the file and names it.

        Returns False if the name was taken. Either way, that name then survives a crash.
        """
        os.fsync(self.write(b""))
        return self._disk.place(self._path)

    def close(self) -> None:
        self._disk.end(self._path)
        if self._fd is not None:
            os.close(self._fd)


def _namespace_of(name: str) -> str:
    return name.partition("/")[0]


def _spared_by(name: str) -> tuple[str, str]:
    """Returns the folder and the variant that an upload adds to, and so is never given room from."""
    return folder_of_its_key(name), part_of(name).variant


def _make_durably(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_durably(parent := os.path.dirname(folder))
        os.mkdir(folder)
        _sync(parent)


def _sync(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
