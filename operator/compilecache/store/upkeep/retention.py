"""Decides what a store no longer needs. A pure function of one listing and the store's own clock."""

from collections.abc import Callable

from compilecache.protocol.settings import Retention
from compilecache.store import names
from compilecache.store.names import Item, Kind, Merge

# A live writer moves its file's time with every frame, and a live lease is refreshed every few seconds.
_ABANDONED_AFTER = {
    Kind.PART: 3600,
    Kind.DONE: 3600,
    Kind.CLOCK: 300,
    Kind.INTENT: 3600,
    Kind.MOVING: 3600,
    Kind.LEASE: 300,
    Kind.MEMBER: 0,
    Kind.COMPLETE: 0,
}
# Longer than a write-back mount takes to upload a layer, and than another node keeps a listing.
_MERGED_LAYERS_STAY = 900
# Not generation markers: they keep old files from coming back.
EVICTABLE = (Kind.LAYER, Kind.SUSPECT, Kind.USED, Kind.MERGED, Kind.NOTE, Kind.MEMBER, Kind.COMPLETE)
# Of one key. Each load lists them all, and a tag that moves every night would add one a day for ever.
MOST_VARIANTS = 32


def items_to_delete(items: list[Item], now: float | None, retention: Retention, spared_key: str = "") -> list[Item]:
    """Returns leftovers, old generations, and the least recently used variants.

    Without `now`, nothing goes by age. Of `spared_key`, the latest variant stays.
    """

    def older_than(mtime: float, age: float | None) -> bool:
        return now is not None and age is not None and now - mtime > age

    to_delete = [item for item in items if older_than(item.blob.mtime, _ABANDONED_AFTER.get(item.kind))]
    merges = names.merges(items)
    to_delete += _expired_merges(items, merges, lambda item: older_than(item.blob.mtime, _MERGED_LAYERS_STAY))
    merged = {source for _, source, _ in merges}  # They go soon, so no other key has to make room for them.
    live: dict[tuple[str, str], list[Item]] = {}  # By key and variant.
    for key_id, own in names.by_key(items).items():
        newest = names.newest_generation(own)
        evictable = [item for item in own if item.kind in EVICTABLE]
        to_delete += [item for item in evictable if item.generation < newest]
        variants = list(names.by_variant([item for item in evictable if item.generation >= newest]).items())
        live |= {(key_id, variant): found for variant, found in variants[:MOST_VARIANTS]}
        to_delete += [item for _, found in variants[MOST_VARIANTS:] for item in found]

    spared = next((place for place in live if place[0] == spared_key), None)
    sizes = {place: names.total_size(item for item in own if item not in merged) for place, own in live.items()}
    total = sum(sizes.values())
    for place, own in sorted(live.items(), key=lambda pair: names.last_use(pair[1])):
        too_big = retention.max_size is not None and total > retention.max_size
        if place != spared and (too_big or older_than(names.last_use(own), retention.max_age)):
            to_delete += own
            total -= sizes[place]
    return to_delete


def _expired_merges(items: list[Item], merges: list[Merge], is_old: Callable[[Item], bool]) -> list[Item]:
    """Returns merged layers whose replacement has lasted, then their markers, and markers with no layers."""
    suspects = {item.name for item in items if item.kind == Kind.SUSPECT}
    due = [
        (marker, source)
        for marker, source, replacement in merges
        if is_old(replacement) and names.suspect(replacement.name) not in suspects
    ]
    in_use = {marker for marker, _, _ in merges}
    stray = [item for item in items if item.kind == Kind.MERGED and item not in in_use and is_old(item)]
    return [source for _, source in due] + [marker for marker, _ in due] + stray
