"""The bytes of a layer, and its limits: header, frames, index, manifest, trailer."""

import struct
from typing import Annotated

from msgspec import Meta, Struct

from compilecache.frameworks.units import Entry, Unit
from compilecache.keys.key import Key
from compilecache.protocol.outcomes import Count

VERSION = 1
MAGIC = b"CCLAYER\n"
HEADER = struct.Struct("<8sI")  # Magic, version. Every version starts like this.
TRAILER = struct.Struct("<32s64sI16sI8s")  # Signer, signature, the manifest's size and digest, version, magic.

PIECE_SIZE = 4 << 20  # Larger files are cut at multiples of this, and a writer fills frames up to it.

MAX_FILES = 1_000_000
MAX_BYTES = 256 << 30
MAX_FRAME_SIZE = 16 << 20
MAX_INDEX_SIZE = 512 << 20
MAX_MANIFEST_SIZE = 1 << 20

_bounded = Meta(max_length=MAX_FILES)


class Frame(Struct, array_like=True, gc=False, frozen=True):
    """One zstd frame. The checksum is of its stored bytes, so that nothing unverified is ever decompressed."""

    offset: Count
    stored_size: Count
    size: Count
    checksum: bytes


class UnitRow(Struct, array_like=True, gc=False):
    name: bytes
    revision: Count
    digest: bytes
    start: Count  # In the layer's stream: all frames decompressed and joined. The files follow one another.
    entry_count: Count  # How many of the index's entries are this unit's, after those of the rows before.
    age: Count  # How many times it has been inherited since it was compiled or seen to be read.
    round: Count = 0  # See shedding.py.


class Index(Struct, array_like=True):
    """A layer's table of contents.

    It has flat lists, so that a decoder can refuse an overlong one before it allocates.
    """

    frames: Annotated[list[Frame], _bounded]
    folders: Annotated[list[Entry], _bounded]
    units: Annotated[list[UnitRow], _bounded]
    entries: Annotated[list[Entry], _bounded]


class Manifest(Struct, frozen=True):
    factors: dict[str, str]
    generation: int
    entries: Count
    bytes: Count
    index: Frame
    size_cap: int = 0  # The largest that any of its savers had.
    observed: dict[str, str] = {}

    @property
    def key(self) -> Key:
        return Key(self.factors, self.observed)


class StoredUnit(Unit, gc=False):
    """A unit in a layer: its row of the index, joined with its entries."""

    revision: int
    digest: bytes
    start: int
    age: int = 0
    round: int = 0


Units = dict[bytes, StoredUnit]  # By name.
