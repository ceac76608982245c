"""The server's disk. Each store is a plain folder, stores/NAMESPACE/FOLDER, and every name here begins at NAMESPACE.

A file is written in incoming/, synced, and moved into place. So a kill leaves it whole or absent.
"""

import errno
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

import psutil

from compilecache.store import names
from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import Blob
from compilecache.store_server import metrics
from compilecache.store_server.index import Contents, GroupId, Index, item_named, namespace_of
from compilecache.store_server.shares import Shares
from compilecache.support import disk

_USABLE, _KEPT_FREE = 0.9, 0.05
_FILES_OF_A_KEY = 16  # With room to spare.
_MOST_FILES, _BYTES_PER_INODE = 100_000, 16 << 10


class Disk:
    """The files of all stores. It lists them once, so nothing else may change them while it runs.

    Any thread may call it. It raises OSError.
    """

    def __init__(self, path: str, size: int, tenants: Callable[[], Collection[str]]) -> None:
        self._stores, self._incoming = f"{path}/stores", f"{path}/incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        for folder in (self._stores, self._incoming):
            _make_durably(folder)
        self.claimed_size = size  # A folder on a node's own disk does not enforce it.
        self._tenants = tenants
        self._lock = threading.Lock()
        self._uploads: dict[str, tuple[str, int]] = {}  # By their paths: the name, and the bytes reserved.
        self._index, stores = Index(), FolderBackend(self._stores)
        namespaces = (entry.name for entry in os.scandir(self._stores) if entry.is_dir())
        found = (blob for namespace in namespaces for blob in stores.blobs(namespace))
        for blob in sorted(found, key=lambda blob: blob.mtime):
            self._index.add(blob)

    @property
    def file_cost(self) -> int:
        """Each file counts as this much more, which bounds their number and so the memory of the index."""
        return max(_BYTES_PER_INODE, self._size // _MOST_FILES)

    @property
    def used(self) -> Counter[str]:
        """By namespace, with its uploads in progress."""
        used, cost = self._uploading, self.file_cost
        for place, files in list(self._index.files.items()):
            used[place[0]] += self._index.bytes[place] + files * cost
        return used

    @property
    def capacity(self) -> int:
        free = psutil.disk_usage(self._stores).free - self._size * _KEPT_FREE
        return int(max(0, min(self._size * _USABLE, self.used.total() + free)))

    def room_for(self, name: str) -> int:
        """Returns how much more can be uploaded under a name, if need be at the cost of its namespace's other keys."""
        with self._lock:
            return self._room_for(name)

    def spare_for(self, name: str) -> int:
        """As `room_for`, at no cost to its namespace."""
        namespace = namespace_of(name)
        taken = self.used[namespace] + _FILES_OF_A_KEY * self.file_cost
        return max(0, self._shares(namespace).most_for_the_writer - taken)

    def blobs(self, folder: str) -> Iterator[Blob]:
        return self._index.below(folder)

    def open(self, name: str) -> int:
        try:
            return os.open(f"{self._stores}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            if self._index.get(name):  # Someone has deleted it by hand.
                self.delete(name)
            raise

    def delete(self, name: str) -> None:
        with self._lock:
            self._delete(name)

    def note_use(self, layer: str) -> None:
        """Renews the one marker that stands for all uses by pods that may not write."""
        if (item := item_named(layer)) and item.kind == names.Kind.LAYER and item.label:
            marker = f"{layer.rpartition('-')[0]}-0.{names.Kind.USED}"
            with self._lock:
                if self._index.get(layer):
                    os.close(os.open(f"{self._stores}/{marker}", os.O_WRONLY | os.O_CREAT, 0o664))
                    os.utime(f"{self._stores}/{marker}")
                    self._index.add(Blob(marker, 0, time.time()))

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
            if self._room < size and not (size <= self._room_for(name) and self._make_room(name, size)):
                raise OSError(errno.ENOSPC, "the disk is full, and this namespace has nothing more to drop")
            self._uploads[path] = name, reserved + size

    def place(self, path: str) -> bool:
        """Gives a finished upload its name, and returns True. If another file has that name, it returns False."""
        with self._lock:
            name, _ = self._upload(path)
            target = f"{self._stores}/{name}"
            if is_free := not os.path.lexists(target):
                _make_durably(os.path.dirname(target))
                size = os.stat(path).st_size
                os.rename(path, target)
                del self._uploads[path]
                self._index.add(Blob(name, size, time.time()))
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
        self._uploads.pop(path, None)
        with suppress(FileNotFoundError):
            os.truncate(path, 0)  # It may still be open.
            os.unlink(path)

    @property
    def _size(self) -> int:
        return min(self.claimed_size, psutil.disk_usage(self._stores).total)

    @property
    def _uploading(self) -> Counter[str]:
        sizes = Counter[str]()
        for name, size in list(self._uploads.values()):
            sizes[namespace_of(name)] += size
        return sizes

    @property
    def _room(self) -> int:
        return self.capacity - self.used.total()

    def _shares(self, writer: str) -> Shares:
        return Shares(self.used, self.capacity, self._tenants(), writer)

    def _room_for(self, name: str) -> int:
        index, own, cost = self._index, GroupId.of(name), self.file_cost
        groups = map(index.group, {own, own.notes} if own.contents == Contents.KEY else ())
        spared = sum(group.bytes + len(group.names) * cost for group in groups)
        for place in ((own.namespace, Contents.RECORDS), (own.namespace, Contents.PURGES)):
            spared += index.bytes[place] + index.files[place] * cost
        return max(0, self._shares(own.namespace).most_for_the_writer - self._uploading[own.namespace] - spared)

    def _make_room(self, name: str, size: int) -> bool:
        shares = self._shares(namespace_of(name))
        while self._room < size:
            uploads = [GroupId(namespace_of(to), Contents.UPLOAD, path) for path, (to, _) in self._uploads.items()]
            if not (dropped := shares.next_to_drop(self._index, self.used, uploads, GroupId.of(name))):
                return False
            if dropped.contents == Contents.UPLOAD:
                self._discard(dropped.folder)
            for each in list(self._index.group(dropped).names):
                self._delete(each)
            if dropped.contents == Contents.KEY and dropped != dropped.notes:
                metrics.DROPPED_KEYS.labels(dropped.namespace).inc()
        return True

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._stores}/{name}")
        self._index.remove(name)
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
