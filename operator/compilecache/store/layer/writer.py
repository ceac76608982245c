"""Turns frames and units into the bytes of a layer."""

from collections.abc import Iterable, Mapping

import msgspec
import zstandard
from msgspec import Struct

from compilecache.frameworks.units import Entry, ancestors, digest
from compilecache.keys.key import Key
from compilecache.store.layer import format
from compilecache.store.layer.format import Frame, Index, Manifest, StoredUnit, UnitRow
from compilecache.store.layer.signing import Keyring

# Kernels resemble each other, so matching across a whole frame is both smaller and quicker than level 1's own window.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, window_log=22, hash_log=15)


class Compressed(Struct, frozen=True):
    data: bytes
    size: int
    checksum: bytes


def compress(raw: bytes | bytearray | memoryview) -> Compressed:
    data = zstandard.ZstdCompressor(compression_params=_PARAMETERS).compress(raw)
    return Compressed(data, len(raw), digest(data))


def with_trailer(manifest: bytes, keyring: Keyring) -> bytes:
    """Returns a layer's last bytes: the manifest, and the trailer with its signature."""
    signature = keyring.sign(manifest)
    return manifest + format.TRAILER.pack(
        signature.signer, signature.value, len(manifest), digest(manifest), format.VERSION, format.MAGIC
    )


class LayerWriter:
    """Makes a layer's bytes.

    Call `header`, `frame` for each frame, then `footer`, and store what they return in that order.
    """

    def __init__(self, key: Key, generation: int, keyring: Keyring, size_cap: int = 0) -> None:
        keyring.sign(b"")  # A key that cannot be used should fail before the upload, and not after it.
        self._keyring = keyring
        self._key = key
        self._generation = generation
        self._size_cap = size_cap
        self._frames: list[Frame] = []
        self.stored_size = format.HEADER.size

    def header(self) -> bytes:
        return format.HEADER.pack(format.MAGIC, format.VERSION)

    def frame(self, frame: Compressed) -> bytes:
        self._frames.append(self._place(frame))
        return frame.data

    def footer(self, units: Iterable[StoredUnit], folders: Mapping[bytes, Entry]) -> bytes:
        index = Index(self._frames, [], [], [])
        for unit in units:
            row = UnitRow(unit.name, unit.revision, unit.digest, unit.start, len(unit.entries), unit.age, unit.round)
            index.units.append(row)
            index.entries += unit.entries
        used = ancestors(entry.path for entry in index.entries)
        index.folders = [folders[path] for path in sorted(used) if path in folders]
        packed = compress(msgspec.msgpack.encode(index))
        total = sum(entry.size for entry in index.entries)
        manifest = Manifest(
            factors=self._key.factors,
            observed=self._key.observed,
            generation=self._generation,
            entries=len(index.entries),
            bytes=total,
            index=self._place(packed),
            size_cap=self._size_cap,
        )
        return packed.data + with_trailer(msgspec.json.encode(manifest), self._keyring)

    def _place(self, frame: Compressed) -> Frame:
        placed = Frame(self.stored_size, len(frame.data), frame.size, frame.checksum)
        self.stored_size += len(frame.data)
        return placed
