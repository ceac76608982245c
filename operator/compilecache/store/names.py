"""The names in a store. Anything else in there is not ours, and is never read or deleted."""

import os
import re
from enum import StrEnum

from msgspec import Struct

from compilecache.cache.units import digest
from compilecache.store.backends.interface import Backend, Blob

KEYS = "keys"


class Kind(StrEnum):
    LAYER = "layer"
    SUSPECT = "suspect"  # A loader found the layer of this name damaged.
    MERGED = "merged"  # Another layer holds all of this one, which stays until that one is sure to last.
    INTENT = "intent"  # A saver is about to add a layer.
    USED = "used"
    NOTE = "note"  # Whose the key is, and how long its pods take to start.
    GENERATION = "generation"
    MEMBER = "member"  # A rank has started in a job.
    COMPLETE = "complete"  # A rank's graphs are in the store, or it needs none.
    LEASE = "lease"
    CLOCK = "clock"
    PART = "part"  # A write in progress, or what a killed one left.
    DONE = "done"


class Item(Struct, frozen=True):
    blob: Blob
    key_id: str
    generation: int
    kind: Kind
    rank: str = ""  # The id of a rank's own key. Empty for what all users of this key share.
    label: str = ""  # What stands between the generation and the kind.

    @property
    def name(self) -> str:
        return self.blob.name


_RANK = r"rank-([0-9a-f]{16})\."
_NAME = re.compile(
    rf"{KEYS}/([0-9a-f]{{16}})/(?:{_RANK})?([0-9]{{1,9}})(?:-([0-9a-f]+))?(?:\.layer|\.note)?\.({'|'.join(Kind)})"
)


def items(blobs: list[Blob]) -> list[Item]:
    matches = ((blob, _NAME.fullmatch(blob.name)) for blob in blobs)
    return [_item(blob, match) for blob, match in matches if match]


def _item(blob: Blob, match: re.Match[str]) -> Item:
    key_id, rank, generation, label, kind = match.groups(default="")
    return Item(blob, key_id, int(generation), Kind(kind), rank, label)


def rank_of(name: str) -> str:
    return match[1] if (match := re.search(_RANK, name)) else ""


def everything(backend: Backend) -> list[Item]:
    return items(backend.blobs(KEYS))


def folder(key_id: str) -> str:
    return f"{KEYS}/{key_id}"


def fixed(key_id: str, generation: int, kind: Kind, rank: str = "") -> str:
    return f"{_prefix(key_id, rank)}{generation}.{kind}"


def unique(key_id: str, generation: int, kind: Kind, rank: str = "", label: str = "", token: str = "") -> str:
    return f"{_prefix(key_id, rank)}{generation}-{label}{token or new_token()}.{kind}"


def new_token() -> str:
    return os.urandom(12).hex()


def _prefix(key_id: str, rank: str) -> str:
    return f"{folder(key_id)}/rank-{rank}." if rank else f"{folder(key_id)}/"


def suspect(layer_name: str) -> str:
    return f"{layer_name}.{Kind.SUSPECT}"


def merged(source: str, merger: str) -> str:
    return f"{source.rpartition('-')[0]}-{_tag(source)}{_tag(merger)}.{Kind.MERGED}"


def mergers(found: list[Item]) -> list[tuple[Item, Item, Item]]:
    """Each marker of a merged layer, with that layer and the one that holds it, where both are listed."""
    markers = [item for item in found if item.kind == Kind.MERGED]
    layers = {_tag(item.name): item for item in found if item.kind == Kind.LAYER} if markers else {}
    pairs = ((marker, layers.get(marker.label[:16]), layers.get(marker.label[16:])) for marker in markers)
    return [(marker, source, merger) for marker, source, merger in pairs if source and merger and source != merger]


def _tag(layer_name: str) -> str:
    return digest(layer_name.encode()).hex()[:16]


def newest_generation(found: list[Item]) -> int:
    return max((item.generation for item in found if item.kind in (Kind.LAYER, Kind.GENERATION)), default=1)
