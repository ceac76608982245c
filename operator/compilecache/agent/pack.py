"""Reads local units into frames, and notices those that change meanwhile."""

import errno
import os
from collections.abc import Generator, Iterator, Sequence

from compilecache.cache.units import Entry, Unit, digest
from compilecache.store.format import PIECE_SIZE
from compilecache.store.writer import Compressed, compress
from compilecache.support.container import thread_count
from compilecache.support.threads import in_order

_Piece = tuple[int, Entry, int, int]  # The unit's number, the file, and an offset and a size within it.

# O_NONBLOCK, in case the name has come to stand for a pipe.
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.ENXIO)


class Packer:
    """The stream holds the units back to back. One that changed keeps its place, but gets no digest."""

    def __init__(self, root: bytes, units: Sequence[Unit]) -> None:
        self._prefix = root + b"/"
        self._units = units
        self._piece_digests: list[list[bytes]] = [[] for _ in units]
        self._spoiled: set[int] = set()
        self.unreadable: list[bytes] = []

    def frames(self) -> Generator[Compressed, None, None]:
        def work(batch: list[_Piece]) -> tuple[list[_Piece], list[bytes], Compressed]:
            raw, digests = self._read(batch)
            return batch, digests, compress(raw)

        for batch, digests, frame in in_order(work, self._batches(), thread_count()):
            self._note(batch, digests)
            yield frame

    def read_without_packing(self) -> None:
        for batch in self._batches():
            self._note(batch, self._read(batch)[1])

    def digests(self) -> list[bytes | None]:
        """For each unit, once everything has been read."""
        return [
            None if number in self._spoiled else unit.content_digest(self._piece_digests[number])
            for number, unit in enumerate(self._units)
        ]

    def _note(self, batch: list[_Piece], digests: list[bytes]) -> None:
        for piece, piece_digest in zip(batch, digests, strict=True):
            self._piece_digests[piece[0]].append(piece_digest)

    def _batches(self) -> Iterator[list[_Piece]]:
        batch: list[_Piece] = []
        room = PIECE_SIZE
        for number, unit in enumerate(self._units):
            for entry in unit.entries:
                for offset in range(0, entry.size, PIECE_SIZE):
                    size = min(PIECE_SIZE, entry.size - offset)
                    if size > room:
                        yield batch
                        batch, room = [], PIECE_SIZE
                    batch.append((number, entry, offset, size))
                    room -= size
        if batch:
            yield batch

    def _read(self, batch: list[_Piece]) -> tuple[memoryview, list[bytes]]:
        raw = memoryview(bytearray(sum(piece[3] for piece in batch)))
        digests, position = [], 0
        for number, entry, offset, size in batch:
            place = raw[position : position + size]
            position += size
            if not self._read_unchanged(entry, offset, place):
                self._spoiled.add(number)
                place[:] = bytes(size)  # Whatever stood under that name, it is not for the store.
            digests.append(digest(place))
        return raw, digests

    def _read_unchanged(self, entry: Entry, offset: int, place: memoryview) -> bool:
        try:
            fd = os.open(self._prefix + entry.path, _OPEN)
            try:
                size = os.preadv(fd, [place], offset)
                after = os.fstat(fd)
            finally:
                os.close(fd)
        except OSError as error:
            if error.errno not in _REPLACED:
                self.unreadable.append(entry.path)
            return False
        return (size, after.st_size, after.st_mtime_ns) == (len(place), entry.size, entry.mtime)
