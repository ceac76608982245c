"""The key nearest to one that missed: it explains the miss, and may have something to pass on."""

from collections import defaultdict

from msgspec import Struct

from compilecache.api.outcomes import CacheError
from compilecache.cache.key import Key
from compilecache.cache.rules import Rules
from compilecache.store import names, retention
from compilecache.store.backends.interface import Backend
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.reader import read_manifest
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.support.threads import in_order

_MOST_KEYS = 64  # The most recently used ones. Each costs one small read.
_NEVER_CROSSED = {"architecture", "cpu", "accelerator", "driver", "path", "rank", "salt"}
_MOST_CARRIED = 1.75


class NearestKey(Struct, frozen=True):
    key: Key
    differs: tuple[str, ...]  # The names of factors.

    @property
    def may_pass_on(self) -> bool:
        return _NEVER_CROSSED.isdisjoint(self.differs)


def nearest_key(backend: Backend, keyring: Keyring, key: Key) -> NearestKey | None:
    shelves = retention.by_key(names.everything(backend))
    shelves.pop(key.id, None)
    recent = sorted(shelves.values(), key=retention.last_use, reverse=True)[:_MOST_KEYS]
    others = filter(None, in_order(lambda items: key_of(backend, keyring, items), recent, threads=8))
    found = [NearestKey(other, tuple(sorted(dict(other.factors.items() ^ key.factors.items())))) for other in others]
    return min(found, key=lambda it: (not it.may_pass_on, "image" in it.differs, len(it.differs)), default=None)


def key_of(backend: Backend, keyring: Keyring, items: list[Item]) -> Key | None:
    generation = names.newest_generation(items)
    for layer in (item for item in items if (item.kind, item.generation) == (Kind.LAYER, generation)):
        try:
            if (key := Key(read_manifest(backend, keyring, layer.name).factors)).id == layer.key_id:
                return key
        except CacheError:
            continue
    return None


def inheritable_units(
    units: dict[bytes, StoredUnit], differs: tuple[str, ...], *, graphs: bool
) -> dict[bytes, StoredUnit]:
    """What is safe to pass on. Once a framework nears two models' worth, only what was last compiled or read is.

    The largest group of one age stands for a model's worth. So a cache outlives any number of rollouts that compile
    nothing, and falls away once rollouts have compiled its like, even where nothing shows what was read.
    """
    rules = Rules()
    frameworks: dict[bytes, dict[int, list[StoredUnit]]] = defaultdict(lambda: defaultdict(list))
    for unit in units.values():
        if rules.may_cross(unit, differs, graphs=graphs):
            frameworks[unit.name.partition(b"/")[0]][unit.age].append(unit)
    passed_on: dict[bytes, StoredUnit] = {}
    for by_age in frameworks.values():
        sizes = [sum(unit.size for unit in group) for group in by_age.values()]
        ages = by_age if sum(sizes) <= _MOST_CARRIED * max(sizes) else [min(by_age)]
        passed_on |= {unit.name: unit for age in ages for unit in by_age[age]}
    return passed_on
