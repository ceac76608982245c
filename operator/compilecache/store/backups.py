"""A backup is a place with one ordinary store for each CompileCache, in stores/NAMESPACE/NAME."""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from compilecache.protocol.outcomes import CacheError
from compilecache.store import identity, names
from compilecache.store.backends.interface import Backend
from compilecache.store.backends.within import Within
from compilecache.store.names import Item, Kind, Part
from compilecache.store.sync import KeyPlan, Sync
from compilecache.support.progress import Progress, no_progress

_TIME_DIGITS = 12
_HEADROOM = 1.1  # As a sync demands.
_STORES, _FROM_DEFAULTS = "stores", "from-defaults"
_MARKER = re.compile(rf"{_STORES}/([-a-z0-9]+)/([a-z0-9][-a-z0-9.]*)/{identity.FOLDER}/\w+")


class CacheName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Copied(Struct):
    layers: int = 0
    bytes: int = 0
    faults: list[CacheError] = []
    keys_left_out: int = 0

    def add(self, work: Sync, plans: list[KeyPlan], progress: Progress) -> None:
        self.layers += sum(len(plan.missing) for plan in plans)
        self.bytes += sum(plan.size for plan in plans)
        self.faults += work.run(plans, progress)


class Backup:
    def __init__(self, place: Backend) -> None:
        self.place = place

    def caches(self) -> list[CacheName]:
        matches = (_MARKER.fullmatch(blob.name) for blob in self.place.blobs(_STORES))
        return sorted({CacheName(*match.groups()) for match in matches if match})

    def store_of(self, cache: CacheName) -> Backend:
        return Within(self.place, f"{_STORES}/{cache}")

    def add(self, cache: CacheName, store: Backend, mirror: bool = False, progress: Progress = no_progress) -> Copied:
        copied, uses = Copied(), _last_uses(store, names.last_use)
        if uses or identity.read(store):  # Otherwise nothing has been saved yet.
            work = Sync(store, self.store_of(cache), mirror=mirror, wins="source")
            copied.add(work, work.plans(), progress)
            _mark_used(work.target, uses)
        return copied

    def restore(self, cache: CacheName, store: Backend, progress: Progress = no_progress) -> Copied:
        """Adds the most recently used keys that fit. A backup keeps what retention has dropped, so it may be larger."""
        copied, work = Copied(), Sync(self.store_of(cache), store, wins="target")
        plans, restored = {plan.key_id: plan for plan in work.plans()}, dict[str, float]()
        uses = _last_uses(work.source, _recorded_use)
        for key_id in sorted(plans, key=lambda key_id: uses.get(key_id, 0), reverse=True):
            size = plans[key_id].size
            if size and (spare := store.spare_bytes()) is not None and size * _HEADROOM > spare:
                copied.keys_left_out += 1
                continue
            copied.add(work, [plans[key_id]], progress)
            restored |= {key_id: uses.get(key_id, 0)} if size else {}
        _mark_used(store, restored)
        return copied

    def remove(self, cache: CacheName) -> None:
        store = self.store_of(cache)
        for folder in (names.KEYS, identity.FOLDER):
            for blob in store.blobs(folder):
                store.delete(blob.name)
        self.set_from_defaults(cache, False)

    def is_from_defaults(self, cache: CacheName) -> bool:
        """Whether the operator made it, so that no manifest will bring it back."""
        found = self.place.blobs(f"{_FROM_DEFAULTS}/{cache.namespace}")
        return any(blob.name == _flag_of(cache) for blob in found)

    def set_from_defaults(self, cache: CacheName, is_so: bool) -> None:
        (self.place.mark if is_so else self.place.delete)(_flag_of(cache))


def _last_uses(store: Backend, last_use: Callable[[list[Item]], float]) -> dict[str, float]:
    return {key_id: last_use(items) for key_id, items in names.by_key(names.everything(store)).items()}


def _mark_used(store: Backend, uses: dict[str, float]) -> None:
    """Marks copied keys in their order of use. Each marker's name begins with that time, in milliseconds."""
    keys = names.by_key(names.everything(store))
    for key_id in sorted(uses, key=uses.__getitem__):
        if names.current(items := keys.get(key_id, []), Kind.LAYER):
            variant, own = next(iter(names.by_variant(items).items()))
            label = f"{max(0, int(uses[key_id] * 1000)):0{_TIME_DIGITS}x}"
            store.mark(names.unique(key_id, names.newest_generation(items), Kind.USED, Part(variant), label))
            for earlier in (item for item in own if item.kind == Kind.USED):
                store.delete(earlier.name)


def _recorded_use(items: list[Item]) -> float:
    """A copy's own time is only that at which it was made."""
    times = (item.label[:_TIME_DIGITS] for item in items if item.kind == Kind.USED and item.label)
    return int(max(times, default="0"), 16) / 1000


def _flag_of(cache: CacheName) -> str:
    return f"{_FROM_DEFAULTS}/{cache}.flag"  # A folder would take a name such as x.part for an unfinished write.
