"""Reads a layer, trusting none of it."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import TypeVar

import msgspec
import zstandard
from msgspec import Struct

from compilecache.api.outcomes import CacheError, Trouble
from compilecache.cache.key import Key
from compilecache.cache.units import Entry, digest
from compilecache.store import format
from compilecache.store.backend import Backend, VanishedError
from compilecache.store.format import Frame, Index, Manifest, StoredUnit
from compilecache.store.validation import checked_units
from compilecache.support.quantities import format_size

T = TypeVar("T")

_TAIL_SIZE = 64 << 10  # One read brings the manifest and most indexes.
_PAUSES = (0, 0.02, 0.2)


class Piece(Struct, gc=False, frozen=True):
    """The part of a file that lies in one frame."""

    entry: Entry
    file_offset: int
    frame_offset: int
    size: int


class Layer:
    """Opening one reads and checks its index. Every method raises CacheError."""

    def __init__(self, backend: Backend, name: str, key_id: str, generation: int) -> None:
        self._backend = backend
        self.name = name
        self.manifest, index, self.units = self._patiently(lambda: self._open(key_id, generation))
        self.frames = index.frames
        self.folders = index.folders

    def frame(self, number: int) -> bytes:
        return self._patiently(lambda: _decompress(self.frames[number], self._stored(self.frames[number])))

    def verify(self) -> None:
        for number in range(len(self.frames)):
            self.frame(number)

    def pieces(self, units: Iterable[StoredUnit]) -> Iterator[tuple[int, list[Piece]]]:
        """Where the files of these units lie, frame by frame. The units must be in the layer's order."""
        starts = list(accumulate((frame.size for frame in self.frames), initial=0))
        number, pieces = 0, list[Piece]()
        for unit in units:
            position = unit.start
            for entry in unit.entries:
                done = 0
                while done < entry.size:
                    if position >= starts[number + 1]:
                        if pieces:
                            yield number, pieces
                        number, pieces = bisect_right(starts, position) - 1, []
                    size = min(entry.size - done, starts[number + 1] - position)
                    pieces.append(Piece(entry, done, position - starts[number], size))
                    done, position = done + size, position + size
        if pieces:
            yield number, pieces

    def _open(self, key_id: str, generation: int) -> tuple[Manifest, Index, list[StoredUnit]]:
        tail = self._backend.read(self.name, -_TAIL_SIZE, _TAIL_SIZE)
        manifest, footer_size = _manifest(self._backend, self.name, tail)
        if (Key(manifest.factors).id, manifest.generation) != (key_id, generation):
            raise ValueError("it was made for another key or generation")
        self._check_limits(manifest)
        before = footer_size + manifest.index.stored_size
        stored = tail[-before:-footer_size] if before <= len(tail) else self._stored(manifest.index)
        index = msgspec.msgpack.decode(_decompress(manifest.index, stored), type=Index)
        return manifest, index, checked_units(index, manifest)

    def _check_limits(self, manifest: Manifest) -> None:
        if manifest.entries > format.MAX_FILES:
            excess = f"{manifest.entries:,} files; the limit is {format.MAX_FILES:,}"
        elif manifest.bytes > format.MAX_BYTES:
            excess = f"{format_size(manifest.bytes)}; the limit is {format_size(format.MAX_BYTES)}"
        elif max(manifest.index.size, manifest.index.stored_size) > format.MAX_INDEX_SIZE:
            excess = f"an index past the limit of {format_size(format.MAX_INDEX_SIZE)}"
        else:
            return
        raise CacheError(Trouble.TOO_LARGE, f"{self.name} holds {excess}")

    def _stored(self, frame: Frame) -> bytes:
        return self._backend.read(self.name, frame.offset, frame.stored_size)

    def _patiently(self, attempt: Callable[[], T]) -> T:
        """A network mount can fail once, or return wrong bytes once. It is damage only if every read shows it."""
        failures = []
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                return attempt()
            except (ValueError, RecursionError, zstandard.ZstdError) as error:
                failures.append(CacheError(Trouble.LAYER_DAMAGED, f"{self.name} is damaged: {error}"))
            except CacheError as error:
                if isinstance(error, VanishedError) or error.reason != Trouble.STORE_UNAVAILABLE:
                    raise
                failures.insert(0, error)
        raise failures[0]


def read_manifest(backend: Backend, name: str) -> Manifest:
    """Without the index, and without a second try."""
    try:
        return _manifest(backend, name, backend.read(name, -_TAIL_SIZE, _TAIL_SIZE))[0]
    except (ValueError, RecursionError) as error:
        raise CacheError(Trouble.LAYER_DAMAGED, f"{name} is damaged: {error}") from error


def _manifest(backend: Backend, name: str, tail: bytes) -> tuple[Manifest, int]:
    size, checksum, version, magic = format.TRAILER.unpack(tail[-format.TRAILER.size :].rjust(format.TRAILER.size))
    if (magic, version) != (format.MAGIC, format.VERSION):
        _refuse_newer_format(backend, name)
        raise ValueError("its end is missing")
    if size > format.MAX_MANIFEST_SIZE:
        raise ValueError("its manifest has an impossible size")
    footer_size = size + format.TRAILER.size
    footer = tail[-footer_size:] if footer_size <= len(tail) else backend.read(name, -footer_size, size)
    if digest(footer[:size]) != checksum:
        raise ValueError("its manifest fails its checksum")
    return msgspec.json.decode(footer[:size], type=Manifest), footer_size


def _refuse_newer_format(backend: Backend, name: str) -> None:
    header = backend.read(name, 0, format.HEADER.size)
    magic, version = format.HEADER.unpack(header.ljust(format.HEADER.size, b"\0"))
    if magic == format.MAGIC and version > format.VERSION:
        raise CacheError(
            Trouble.FORMAT_TOO_NEW,
            f"{name} has format version {version}, and this release reads up to {format.VERSION}",
        )


def _decompress(frame: Frame, stored: bytes) -> bytes:
    if digest(stored) != frame.checksum:
        raise ValueError("a frame fails its checksum")
    # zstd allocates what the frame's own header asks for.
    if zstandard.frame_content_size(stored) != frame.size:
        raise ValueError("a frame is not of its stated size")
    return zstandard.ZstdDecompressor().decompress(stored)
