"""Reads local units into frames, and notices those that change meanwhile."""

import errno
import os
from collections.abc import Generator, Iterable, Iterator

from msgspec import Struct

from compilecache.cache.scan import LocalUnit
from compilecache.cache.units import Entry, Unit, digest
from compilecache.store.layer.format import PIECE_SIZE, StoredUnit
from compilecache.store.layer.writer import Compressed, compress
from compilecache.support.container import thread_count
from compilecache.support.threads import in_order

# O_NONBLOCK, in case the name has come to stand for a pipe.
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.ENXIO)


class Offer(Struct, gc=False):
    """A unit, as the version that it would be published as."""

    unit: LocalUnit
    revision: int
    age: int


class Packer:
    """The stream holds the units back to back. One that changed keeps its place there, but is not in `packed`."""

    def __init__(self, root: bytes, confined: bool = False) -> None:
        self._prefix = root + b"/"
        self._fence = os.path.realpath(root) + b"/" if confined else b""
        self._spare: list[memoryview] = []  # Faulting in fresh pages would cost as much as reading the files.
        self.packed: list[StoredUnit] = []
        self.unreadable: list[bytes] = []

    def frames(self, offers: Iterable[Offer]) -> Generator[Compressed, None, None]:
        # One thread reads, since several would only take turns at the interpreter's lock. The others compress.
        yield from in_order(self._compressed, self._filled_buffers(offers), thread_count())
        self._spare.clear()

    def digest_of(self, unit: Unit) -> bytes:
        digests = [self._read(entry, offset, memoryview(bytearray(size))) for entry, offset, size in _pieces(unit)]
        return unit.content_digest(digests)

    def _filled_buffers(self, offers: Iterable[Offer]) -> Iterator[tuple[memoryview, int]]:
        buffer, used, position = self._buffer(), 0, 0
        for offer in offers:
            unit, start, digests = offer.unit, position, []
            for entry, offset, size in _pieces(unit):
                if used + size > PIECE_SIZE:
                    yield buffer, used
                    buffer, used = self._buffer(), 0
                digests.append(self._read(entry, offset, buffer[used : used + size]))
                used, position = used + size, position + size
            if all(digests):
                content = unit.content_digest(digests)
                self.packed.append(StoredUnit(unit.name, unit.entries, offer.revision, content, start, offer.age))
        if used:
            yield buffer, used

    def _buffer(self) -> memoryview:
        return self._spare.pop() if self._spare else memoryview(bytearray(PIECE_SIZE))

    def _compressed(self, filled: tuple[memoryview, int]) -> Compressed:
        buffer, used = filled
        frame = compress(buffer[:used])
        self._spare.append(buffer)
        return frame

    def _read(self, entry: Entry, offset: int, place: memoryview) -> bytes:
        """Returns the piece's digest, or nothing if the file is no longer what the scan saw."""
        try:
            fd = os.open(self._prefix + entry.path, _OPEN)
            try:
                # A folder on the way may have been swapped for a link since the scan, or during it.
                inside = not self._fence or os.readlink(b"/proc/self/fd/%d" % fd).startswith(self._fence)
                size = os.preadv(fd, [place], offset) if inside else -1
                after = os.fstat(fd)
            finally:
                os.close(fd)
            if (size, after.st_size, after.st_mtime_ns) == (len(place), entry.size, entry.mtime):
                return digest(place)
        except OSError as error:
            if error.errno not in _REPLACED:
                self.unreadable.append(entry.path)
        place[:] = bytes(len(place))  # Whatever stood under that name, it is not for the store.
        return b""


def _pieces(unit: Unit) -> Iterator[tuple[Entry, int, int]]:
    """A file, and an offset and a size within it."""
    for entry in unit.entries:
        for offset in range(0, entry.size, PIECE_SIZE):
            yield entry, offset, min(PIECE_SIZE, entry.size - offset)
