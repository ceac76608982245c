"""The names in a store. Anything else in there is not ours, and is never read or deleted."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from compilecache.frameworks.units import short_hash
from compilecache.store.backends.interface import Backend, Blob

KEYS = "keys"


class Kind(StrEnum):
    LAYER = "layer"
    SUSPECT = "suspect"  # A loader found the layer of this name damaged.
    MERGED = "merged"  # A layer has been merged into another, and stays until that one is sure to last.
    INTENT = "intent"  # A saver is about to add a layer.
    MOVING = "moving"  # A sync is about to delete the layers that it has moved.
    USED = "used"
    NOTE = "note"  # Whose the key is, and how long its pods take to start.
    GENERATION = "generation"
    LEASE = "lease"
    CLOCK = "clock"
    PART = "part"  # A write in progress, or what a killed one left.
    DONE = "done"
    # Earlier releases' ranks left these two. They are only ever deleted.
    MEMBER = "member"
    COMPLETE = "complete"


class Part(NamedTuple):
    """Whose files they are, within a key. Layers of different parts are never merged."""

    variant: str = ""  # The id of the observed factors. Empty if there are none.
    rank: str = ""  # The id of a rank's own key. Empty for what all ranks share.


WHOLE_KEY = Part()


class Item(Struct, frozen=True):
    blob: Blob
    key_id: str
    generation: int
    kind: Kind
    part: Part = WHOLE_KEY
    label: str = ""  # What stands between the generation and the kind.

    @property
    def name(self) -> str:
        return self.blob.name


_OF_KEY = r"(?:key-([0-9a-f]{16})\.)?"
_PART = r"(?:variant-([0-9a-f]{16})\.)?(?:rank-([0-9a-f]{16})\.)?"
_NAME = re.compile(
    rf"{KEYS}/([0-9a-f]{{16}})/{_OF_KEY}{_PART}([0-9]{{1,9}})(?:-([0-9a-f]+))?(?:\.layer|\.note)?\.({'|'.join(Kind)})"
)


def items(blobs: list[Blob]) -> list[Item]:
    matches = ((blob, _NAME.fullmatch(blob.name)) for blob in blobs)
    return [_item(blob, match) for blob, match in matches if match]


def _item(blob: Blob, match: re.Match[str]) -> Item:
    folder_id, key_id, variant, rank, generation, label, kind = match.groups(default="")
    return Item(blob, key_id or folder_id, int(generation), Kind(kind), Part(variant, rank), label)


def part_of(name: str) -> Part:
    match = re.match(_OF_KEY + _PART, name.rpartition("/")[2])
    return Part(*match.groups(default="")[1:]) if match else WHOLE_KEY


def everything(backend: Backend) -> list[Item]:
    return items(backend.blobs(KEYS))


def of_key(backend: Backend, key_id: str, ranks: Iterable[str] = ()) -> list[Item]:
    """Lists a key's folder, and those of these ranks."""
    blobs = [blob for each in (key_id, *ranks) for blob in backend.blobs(folder(each))]
    return [item for item in items(blobs) if item.key_id == key_id]


def ranks_in(found: Iterable[Item]) -> set[str]:
    return {item.part.rank for item in found} - {""}


def folder(key_id: str) -> str:
    return f"{KEYS}/{key_id}"


def fixed(key_id: str, generation: int, kind: Kind, part: Part = WHOLE_KEY) -> str:
    return f"{_prefix(key_id, part)}{generation}.{kind}"


def unique(key_id: str, generation: int, kind: Kind, part: Part = WHOLE_KEY, label: str = "", token: str = "") -> str:
    return f"{_prefix(key_id, part)}{generation}-{label}{token or new_token()}.{kind}"


def new_token() -> str:
    return os.urandom(12).hex()


def _prefix(key_id: str, part: Part) -> str:
    variant = f"variant-{part.variant}." if part.variant else ""
    if part.rank:  # In a folder of its own, so that no rank has to list the others' files.
        return f"{folder(part.rank)}/key-{key_id}.{variant}rank-{part.rank}."
    return f"{folder(key_id)}/{variant}"


def suspect(layer_name: str) -> str:
    return f"{layer_name}.{Kind.SUSPECT}"


def merged(source: str, replacement: str) -> str:
    return f"{source.rpartition('-')[0]}-{short_hash(source.encode())}{short_hash(replacement.encode())}.{Kind.MERGED}"


class Merge(NamedTuple):
    """A layer that a compactor has merged into another, and has left in the store for now."""

    marker: Item
    source: Item
    replacement: Item


def merges(found: list[Item]) -> list[Merge]:
    """Returns the merges of which the listing has both layers."""
    markers = [item for item in found if item.kind == Kind.MERGED]
    layers = {short_hash(item.name.encode()): item for item in found if item.kind == Kind.LAYER} if markers else {}
    named = ((marker, layers.get(marker.label[:16]), layers.get(marker.label[16:])) for marker in markers)
    return [Merge(marker, old, new) for marker, old, new in named if old and new and old != new]


def unmerged_layers(found: list[Item]) -> list[Item]:
    merged = {merge.source for merge in merges(found)}
    return [item for item in found if item.kind == Kind.LAYER and item not in merged]


def newest_generation(found: list[Item]) -> int:
    return max((item.generation for item in found if item.kind in (Kind.LAYER, Kind.GENERATION)), default=1)


def by_key(items: list[Item]) -> dict[str, list[Item]]:
    grouped: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        grouped[item.key_id].append(item)
    return grouped


def by_variant(found: list[Item]) -> dict[str, list[Item]]:
    """Groups one key's items, the most recently used variant first. The key's notes go with that one."""
    grouped: dict[str, list[Item]] = defaultdict(list)
    for item in sorted(found, key=lambda item: (item.kind == Kind.NOTE, -item.blob.mtime, item.name)):
        grouped[next(iter(grouped), "") if item.kind == Kind.NOTE else item.part.variant].append(item)
    return dict(grouped)


def last_use(items: list[Item]) -> float:
    return max(item.blob.mtime for item in items)


def current(found: list[Item], kind: Kind) -> list[Item]:
    """Returns one key's items of a kind, from its newest generation."""
    generation = newest_generation(found)
    return [item for item in found if (item.kind, item.generation) == (kind, generation)]


def total_size(found: Iterable[Item]) -> int:
    return sum(item.blob.size for item in found)
