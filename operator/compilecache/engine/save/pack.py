"""Reads local units into frames, and notices those that change meanwhile."""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, msgpack, structs
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from compilecache.frameworks.redaction import Redactor
from compilecache.frameworks.scan import LocalUnit
from compilecache.frameworks.units import Entry, Unit
from compilecache.store.layer.format import PIECE_SIZE, StoredUnit
from compilecache.store.layer.writer import Compressed, compress
from compilecache.support.buffers import Buffers
from compilecache.support.disk import open_noatime
from compilecache.support.threads import on_all_cpus

# O_NONBLOCK, in case the name has come to stand for a pipe.
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.ENXIO)


class Candidate(Struct, gc=False):
    """A unit, as the version that it would be published as."""

    unit: LocalUnit
    revision: int
    age: int
    round: int
    size: int


class Packer:
    """Reads units into frames, back to back. A unit that changed keeps its place there, but is not in `packed`."""

    def __init__(self, root: bytes, confined: bool = False) -> None:
        self._prefix = root + b"/"
        self._real_root = os.path.realpath(root) + b"/" if confined else b""
        self.packed: list[StoredUnit] = []
        self.unreadable: list[bytes] = []
        self._redactor = Redactor()
        self._special: dict[bytes, os.stat_result] = {}  # The current unit's hard links and files with holes.

    def frames(self, candidates: Iterable[Candidate]) -> Iterator[Compressed]:
        buffers = Buffers(PIECE_SIZE)

        def compressed(filled: tuple[memoryview, int]) -> Compressed:
            buffer, used = filled
            frame = compress(buffer[:used])
            buffers.give_back(buffer)
            return frame

        # One thread reads, since several would only take turns at the interpreter's lock. The others compress.
        return on_all_cpus(compressed, self._filled(buffers, candidates))

    def digest_of(self, unit: LocalUnit) -> bytes:
        pieces = _pieces(unit)
        digests = [self._read(unit, entry, offset, memoryview(bytearray(size))) for entry, offset, size in pieces]
        return _content_digest(unit, digests)

    def _filled(self, buffers: Buffers, candidates: Iterable[Candidate]) -> Iterator[tuple[memoryview, int]]:
        buffer, used, position = buffers.take(), 0, 0
        for candidate in candidates:
            unit, start, digests = candidate.unit, position, []
            self._special.clear()
            for entry, offset, size in _pieces(unit):
                if used + size > PIECE_SIZE:
                    yield buffer, used
                    buffer, used = buffers.take(), 0
                digests.append(self._read(unit, entry, offset, buffer[used : used + size]))
                used, position = used + size, position + size
            if all(digests):
                content = _content_digest(unit, digests)
                entries = self._described(unit, digests) if self._special else unit.entries
                history = candidate.age, candidate.round
                self.packed.append(StoredUnit(unit.name, entries, candidate.revision, content, start, *history))
        if used:
            yield buffer, used

    def _described(self, unit: Unit, digests: list[bytes]) -> list[Entry]:
        by_path = defaultdict(list)
        for (entry, _, _), digest in zip(_pieces(unit), digests, strict=True):
            by_path[entry.path].append(digest)

        def described(entry: Entry, info: os.stat_result) -> Entry:
            identity = msgpack.encode((info.st_ino, entry.mode, entry.mtime, by_path[entry.path]))
            inode = xxh3_64_intdigest(identity) if info.st_nlink > 1 else 0
            return structs.replace(entry, inode=inode, has_holes=_has_holes(info))

        return [described(e, self._special[e.path]) if e.path in self._special else e for e in unit.entries]

    def _read(self, unit: LocalUnit, entry: Entry, offset: int, place: memoryview) -> bytes:
        """Returns the piece's digest, or nothing if the file is no longer what the scan saw."""
        try:
            fd = open_noatime(self._prefix + entry.path, _OPEN)  # Access times tell what the model has used.
            try:
                # A folder on the way may have been swapped for a link since the scan, or during it.
                inside = not self._real_root or os.readlink(b"/proc/self/fd/%d" % fd).startswith(self._real_root)
                size = os.preadv(fd, [place], offset) if inside else -1
                after = os.fstat(fd)
            finally:
                os.close(fd)
            if (size, after.st_size, after.st_mtime_ns) == (len(place), entry.size, entry.mtime):
                if after.st_nlink > 1 or _has_holes(after):
                    self._special[entry.path] = after
                if unit.rule.may_hold_variables:
                    self._redactor.redact(entry, offset, place)
                return xxh3_128_digest(place)
        except OSError as error:
            if error.errno not in _REPLACED:
                self.unreadable.append(entry.path)
        place[:] = bytes(len(place))  # Whatever stood under that name, it is not for the store.
        return b""


def _has_holes(info: os.stat_result) -> bool:
    """Whether the file is sparse. The margin is for small files, which may lie in their inode and take no block."""
    return info.st_size - 512 * info.st_blocks > 8192


def _content_digest(unit: Unit, piece_digests: list[bytes]) -> bytes:
    """Returns a hash that only tells versions apart, and vouches for nothing. BLAKE3 would take a tenth of a save."""
    return xxh3_128_digest(msgpack.encode(([(e.path, e.size, e.target) for e in unit.entries], piece_digests)))


def _pieces(unit: Unit) -> Iterator[tuple[Entry, int, int]]:
    """Yields each file's pieces, as the file, an offset and a size."""
    for entry in unit.entries:
        for offset in range(0, entry.size, PIECE_SIZE):
            yield entry, offset, min(PIECE_SIZE, entry.size - offset)
