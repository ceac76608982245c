"""The names in a store. Anything else in there is not ours, and is never read or deleted."""

import os
import re
from enum import StrEnum

from msgspec import Struct

from compilecache.store.backends.interface import Backend, Blob

KEYS = "keys"


class Kind(StrEnum):
    LAYER = "layer"
    SUSPECT = "suspect"  # A loader found the layer of this name damaged.
    USED = "used"
    GENERATION = "generation"
    LEASE = "lease"
    CLOCK = "clock"
    PART = "part"  # A write in progress, or what a killed one left.
    DONE = "done"


class Item(Struct, frozen=True):
    blob: Blob
    key_id: str
    generation: int
    kind: Kind

    @property
    def name(self) -> str:
        return self.blob.name


_NAME = re.compile(rf"{KEYS}/([0-9a-f]{{16}})/([0-9]{{1,9}})(?:-[0-9a-f]+)?(?:\.layer)?\.({'|'.join(Kind)})")


def items(blobs: list[Blob]) -> list[Item]:
    matches = ((blob, _NAME.fullmatch(blob.name)) for blob in blobs)
    return [Item(blob, match[1], int(match[2]), Kind(match[3])) for blob, match in matches if match]


def everything(backend: Backend) -> list[Item]:
    return items(backend.blobs(KEYS))


def folder(key_id: str) -> str:
    return f"{KEYS}/{key_id}"


def fixed(key_id: str, generation: int, kind: Kind) -> str:
    return f"{folder(key_id)}/{generation}.{kind}"


def unique(key_id: str, generation: int, kind: Kind) -> str:
    return f"{folder(key_id)}/{generation}-{os.urandom(12).hex()}.{kind}"


def suspect(layer_name: str) -> str:
    return f"{layer_name}.{Kind.SUSPECT}"


def newest_generation(found: list[Item]) -> int:
    return max((item.generation for item in found if item.kind in (Kind.LAYER, Kind.GENERATION)), default=1)
