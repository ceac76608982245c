"""Reads a layer, trusting none of it."""

import time
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from typing import TypeVar

import msgspec
import zstandard
from msgspec import Struct

from compilecache.frameworks.units import Entry, digest
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import Backend
from compilecache.store.layer import format
from compilecache.store.layer.format import Frame, Index, Manifest, StoredUnit
from compilecache.store.layer.signing import Keyring, Signature
from compilecache.store.layer.validation import checked_units
from compilecache.support.quantities import format_size
from compilecache.support.threads import in_order

T = TypeVar("T")

_TAIL_SIZE = 64 << 10  # One read brings the manifest and most indexes.
_SPAN_SIZE, _READS_AT_ONCE = 2 << 20, 4
_PAUSES = (0, 0.02, 0.2)


class Piece(Struct, gc=False, frozen=True):
    """The part of a file that lies in one frame."""

    entry: Entry
    file_offset: int
    frame_offset: int
    size: int


class _Footer(Struct, frozen=True):
    manifest: Manifest
    signature: Signature
    checksum: bytes
    size: int


class Layer:
    """An open layer. Opening reads and checks its signature and its index. Every method raises CacheError."""

    def __init__(self, backend: Backend, keyring: Keyring, name: str, place: tuple[str, str, int]) -> None:
        """`place` is what its name says it was made for: the ids of a key and a variant, and a generation."""
        self._backend = backend
        self.name = name
        footer, index, self.units = self._with_retries(lambda: self._open(keyring, place))
        self.manifest, self.signature = footer.manifest, footer.signature
        self.identity = footer.checksum, footer.signature  # Equal for copies.
        self.frames = index.frames
        self.folders = index.folders

    def fetch(self, numbers: Iterable[int]) -> Iterator[tuple[Frame, bytes]]:
        """Yields these frames' stored bytes, unchecked.

        Neighbours come in one read, and several reads are in flight.
        """
        return chain.from_iterable(in_order(self._read_span, _spans(self.frames[n] for n in numbers), _READS_AT_ONCE))

    def content(self, frame: Frame, fetched: bytes, into: memoryview | None = None) -> memoryview:
        with suppress(ValueError, zstandard.ZstdError):
            return _decompress(frame, fetched, into)
        return self._with_retries(lambda: _decompress(frame, self._stored(frame), into))

    def contents(self) -> Iterator[memoryview]:
        return (self.content(*fetched) for fetched in self.fetch(range(len(self.frames))))

    def verify(self) -> None:
        for _ in self.contents():
            pass

    def stored_bytes(self, size: int) -> Iterator[bytes]:
        """Yields the whole layer, which has this size. It stops at a damaged frame, before a copy could be complete."""
        yield format.HEADER.pack(format.MAGIC, format.VERSION)
        for frame, fetched in self.fetch(range(len(self.frames))):
            if digest(fetched) != frame.checksum:
                fetched = self._with_retries(partial(self._read_checked, frame))
            yield fetched
        for offset in range(self.manifest.index.offset, size, _SPAN_SIZE):
            yield self._backend.read(self.name, offset, _SPAN_SIZE)

    def pieces(self, units: Iterable[StoredUnit], skip: Container[bytes] = ()) -> Iterator[tuple[int, list[Piece]]]:
        """Yields where the files of these units lie, frame by frame. The units must be in the layer's order."""
        starts = list(accumulate((frame.size for frame in self.frames), initial=0))
        number, pieces = 0, list[Piece]()
        for unit in units:
            position = unit.start
            for entry in unit.entries:
                done = entry.size if entry.path in skip else 0
                position += done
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

    def _open(self, keyring: Keyring, place: tuple[str, str, int]) -> tuple[_Footer, Index, list[StoredUnit]]:
        tail = self._backend.read(self.name, -_TAIL_SIZE, _TAIL_SIZE)
        footer = _footer(self._backend, keyring, self.name, tail)
        manifest = footer.manifest
        if (manifest.key.id, manifest.key.variant, manifest.generation) != place:
            raise ValueError("it was made for another key or generation")
        self._check_limits(manifest)
        before = footer.size + manifest.index.stored_size
        stored = tail[-before : -footer.size] if before <= len(tail) else self._stored(manifest.index)
        index = msgspec.msgpack.decode(_decompress(manifest.index, stored), type=Index)
        return footer, index, checked_units(index, manifest)

    def _check_limits(self, manifest: Manifest) -> None:
        if manifest.entries > format.MAX_FILES:
            excess = f"{manifest.entries:,} files; the limit is {format.MAX_FILES:,}"
        elif manifest.bytes > format.MAX_BYTES:
            excess = f"{format_size(manifest.bytes)}; the limit is {format_size(format.MAX_BYTES)}"
        elif max(manifest.index.size, manifest.index.stored_size) > format.MAX_INDEX_SIZE:
            excess = f"an index past the limit of {format_size(format.MAX_INDEX_SIZE)}"
        else:
            return
        raise CacheError(ErrorReason.TOO_LARGE, f"{self.name} holds {excess}")

    def _stored(self, frame: Frame) -> bytes:
        return self._backend.read(self.name, frame.offset, frame.stored_size)

    def _read_checked(self, frame: Frame) -> bytes:
        _decompress(frame, stored := self._stored(frame))
        return stored

    def _read_span(self, span: list[Frame]) -> list[tuple[Frame, bytes]]:
        start, data = span[0].offset, b""
        with suppress(CacheError):  # Each frame is then read on its own, which names the cause.
            data = self._backend.read(self.name, start, span[-1].offset + span[-1].stored_size - start)
        return [(frame, data[frame.offset - start : frame.offset - start + frame.stored_size]) for frame in span]

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        """Tries a read three times.

        A network mount can return wrong bytes once, so it is damage only if every read shows it.
        """
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                return attempt()
            except (ValueError, RecursionError, zstandard.ZstdError) as error:
                cause = str(error)
        raise CacheError(ErrorReason.LAYER_DAMAGED, f"{self.name} is damaged: {cause}")


def _spans(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    span: list[Frame] = []
    for frame in frames:
        if span and (
            frame.offset != span[-1].offset + span[-1].stored_size or frame.offset - span[0].offset >= _SPAN_SIZE
        ):
            yield span
            span = []
        span.append(frame)
    if span:
        yield span


def read_manifest(backend: Backend, keyring: Keyring, name: str) -> Manifest:
    """Reads a layer's manifest alone, with no second try."""
    try:
        return _footer(backend, keyring, name, backend.read(name, -_TAIL_SIZE, _TAIL_SIZE)).manifest
    except (ValueError, RecursionError) as error:
        raise CacheError(ErrorReason.LAYER_DAMAGED, f"{name} is damaged: {error}") from error


def _footer(backend: Backend, keyring: Keyring, name: str, tail: bytes) -> _Footer:
    trailer = tail[-format.TRAILER.size :].rjust(format.TRAILER.size)
    signer, signed, size, checksum, version, magic = format.TRAILER.unpack(trailer)
    if (magic, version) != (format.MAGIC, format.VERSION):
        _refuse_newer_format(backend, name)
        raise ValueError("its end is missing")
    if size > format.MAX_MANIFEST_SIZE:
        raise ValueError("its manifest has an impossible size")
    footer_size = size + format.TRAILER.size
    footer = tail[-footer_size:] if footer_size <= len(tail) else backend.read(name, -footer_size, size)
    if digest(footer[:size]) != checksum:
        raise ValueError("its manifest fails its checksum")
    keyring.check(name, footer[:size], signature := Signature(signer, signed))
    return _Footer(msgspec.json.decode(footer[:size], type=Manifest), signature, checksum, footer_size)


def _refuse_newer_format(backend: Backend, name: str) -> None:
    header = backend.read(name, 0, format.HEADER.size)
    magic, version = format.HEADER.unpack(header.ljust(format.HEADER.size, b"\0"))
    if magic == format.MAGIC and version > format.VERSION:
        raise CacheError(
            ErrorReason.FORMAT_TOO_NEW,
            f"{name} has format version {version}, and this release reads up to {format.VERSION}",
        )


def _decompress(frame: Frame, stored: bytes, into: memoryview | None = None) -> memoryview:
    if digest(stored) != frame.checksum:
        raise ValueError("a frame fails its checksum")
    # Its own header must agree, since zstd sizes its window by that.
    if zstandard.frame_content_size(stored) == frame.size:
        content = into[: frame.size] if into else memoryview(bytearray(frame.size))
        if zstandard.ZstdDecompressor().stream_reader(stored).readinto(content) == frame.size:
            return content
    raise ValueError("a frame is not of its stated size")
