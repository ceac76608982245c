"""Finds the key nearest to one that missed. It explains the miss, and may have units to inherit."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from compilecache.api.outcomes import CacheError
from compilecache.cache.first_release import unrecorded_factors
from compilecache.cache.hardware import without_patch_levels
from compilecache.cache.key import Key
from compilecache.cache.rank import holds_the_rank, holds_the_size
from compilecache.cache.rules import Rules, has_gpu_code, is_the_drivers
from compilecache.cache.units import totals
from compilecache.store import catalog, merge, names
from compilecache.store.backends.interface import Backend
from compilecache.store.key_folder import KeyFolder
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.layer.reader import read_manifest
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.support.threads import in_order

_MOST_COMPARED = 4  # Each costs a read of its indexes.
_MUST_MATCH = {"architecture", "accelerator", "driver", "device", "path", "salt"}
_NAMES_THE_MODEL = re.compile(r"command|positional|arg:--model(.path)?|(annotation|volume|init|sidecar):.*")
_MOST_INHERITED = 1.75
_FAR_LARGER = 2


class NearKey(Struct, frozen=True):
    key: Key
    differs: tuple[str, ...]  # The names of factors.
    unused: tuple[str, ...] = ()  # Those among them that describe hardware which the pod's results do not depend on.
    has_accelerator: bool = False
    # Factors that may differ too, although the first release's keys do not show it.
    unrecorded_factors: tuple[str, ...] = ()

    @property
    def relevant(self) -> tuple[str, ...]:
        return (*(name for name in self.differs if name not in self.unused), *self.unrecorded_factors)

    @property
    def is_inheritable(self) -> bool:
        crossed = set(self.differs) - set(self.unused)
        return _MUST_MATCH.isdisjoint(crossed) and (self.has_accelerator or "cpu" not in crossed)

    @property
    def distance(self) -> tuple[bool, ...]:
        """A key for sorting.

        It is coarse, so that among keys that are about as near, the one with the most units is taken.
        """
        is_other_model = any(map(_NAMES_THE_MODEL.fullmatch, self.relevant))
        return (
            not self.is_inheritable,
            "cpu" in self.differs,
            "image" in self.differs,
            is_other_model,
            bool(self.relevant),
        )

    def valid_units(self, units: Units, rules: Rules, *, graphs: bool) -> Units:
        """Returns the units that are valid under our key. For the same workload, that is all but the driver's cache."""
        if "accelerator" in self.unused:
            # A node's default runtime may hand a GPU to a pod that asks for none.
            if any(unit.files and (has_gpu_code(unit) or is_the_drivers(unit)) for unit in units.values()):
                return {}
            units = {name: unit for name, unit in units.items() if rules.is_of_a_known_framework(unit)}
        if self.relevant:
            differs = list(map(self._as_seen_by_kernels, self.relevant))
            return {name: unit for name, unit in units.items() if rules.may_cross(unit, differs, graphs=graphs)}
        return {name: unit for name, unit in units.items() if not ("driver" in self.differs and is_the_drivers(unit))}

    def _as_seen_by_kernels(self, factor: str) -> str:
        """Treats a variable or flag that only gives a rank or a job's size as the factor "rank"."""
        return "rank" if self.key.in_group and (holds_the_rank(factor) or holds_the_size(factor)) else factor


def compared(key: Key, other: Key, also: tuple[str, ...] = ()) -> NearKey:
    differs = key.differences(other)
    drivers = {without_patch_levels(each.factors.get("driver", "")) for each in (key, other)}
    unused = {"driver"} if len(drivers) == 1 else set()
    if not (key.may_use_accelerator or other.may_use_accelerator or "name" in key.factors):
        unused = {"driver", "accelerator"}
    return NearKey(other, differs, tuple(sorted(unused.intersection(differs))), "accelerator" in key.factors, also)


def nearest_key(
    backend: Backend, keyring: Keyring, key: Key, former: Key | None, rules: Rules, *, graphs: bool
) -> NearKey | None:
    """Returns the best key to inherit from, or the nearest if none has anything for us.

    What the first release stored is compared with `former`, since that release hashed its factors differently.
    """

    def near(other: Key) -> NearKey:
        ways = [compared(key, other)] + ([compared(former, other, unrecorded_factors(key, former))] if former else [])
        return min(ways, key=lambda it: len(it.differs))

    def inheritable_size(candidate: NearKey) -> int:
        units = merge.winners(KeyFolder(backend, keyring, candidate.key.id).view().layers)
        return totals(candidate.valid_units(units, rules, graphs=graphs).values()).size

    def nearest_first(others: Iterable[Key]) -> list[NearKey]:
        return sorted(map(near, others), key=lambda it: (it.distance, len(it.differs)))

    if known := catalog.read(backend)[0] if backend.is_fuse_mount() else None:
        others = (Key(known.keys[other].factors) for other in known.by_use() if other != key.id)
        hinted = nearest_first(other for other in others if other.factors)[: 2 * _MOST_COMPARED]
        found = list(islice((it for it in hinted if stored_key(backend, keyring, it.key.id)), _MOST_COMPARED))
    else:
        listings = names.by_key(names.everything(backend))
        listings.pop(key.id, None)
        recent = sorted(listings.values(), key=names.last_use, reverse=True)[: catalog.KEYS_DESCRIBED]
        found = nearest_first(filter(None, in_order(lambda items: key_of(backend, keyring, items), recent, threads=8)))
    sources = [candidate for candidate in found[:_MOST_COMPARED] if candidate.is_inheritable]
    candidates = (
        [(source, size) for source in sources if (size := inheritable_size(source))] if len(sources) > 1 else []
    )
    if not candidates:
        return next(iter(found), None)
    # Only a far larger key beats a closer or newer one. Otherwise the one with the most stale files would always win.
    largest = max(size for source, size in candidates if source.distance == candidates[0][0].distance)
    return next(source for source, size in candidates if size * _FAR_LARGER >= largest)


def stored_key(backend: Backend, keyring: Keyring, key_id: str) -> Key | None:
    return key_of(backend, keyring, names.of_key(backend, key_id))


def key_of(backend: Backend, keyring: Keyring, items: list[Item]) -> Key | None:
    for layer in names.current(items, Kind.LAYER):
        try:
            if (key := Key(read_manifest(backend, keyring, layer.name).factors)).id == (layer.rank or layer.key_id):
                return key.shared if layer.rank else key
        except CacheError:
            continue
    return None


def without_stale_units(units: Units) -> Units:
    """Leaves out old units, so that a key does not grow with every rollout.

    A unit's age is the number of rollouts since it was compiled or read. The largest group of one age is taken as the
    size of one model. While a framework holds less than 1.75 times that, all of it is inherited, and after that only
    the youngest group. This works even on nodes that do not show what was read.
    """
    frameworks: dict[str, dict[int, list[StoredUnit]]] = defaultdict(lambda: defaultdict(list))
    for unit in units.values():
        frameworks[unit.framework][unit.age].append(unit)
    kept: Units = {}
    for by_age in frameworks.values():
        sizes = [sum(unit.size for unit in group) for group in by_age.values()]
        ages = by_age if sum(sizes) <= _MOST_INHERITED * max(sizes) else [min(by_age)]
        kept |= {unit.name: unit for age in ages for unit in by_age[age]}
    return kept
