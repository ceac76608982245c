"""Finds the key nearest to one that missed. It explains the miss, and may have units to inherit."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Struct

from compilecache.keys.key import Key
from compilecache.keys.reuse import Difference
from compilecache.store import catalog, names
from compilecache.store.backends.interface import Backend
from compilecache.store.layer.format import StoredUnit, Units
from compilecache.store.layer.signing import Keyring
from compilecache.store.stored_keys import key_of

_MOST_COMPARED = 4  # Each costs a read of its indexes.
_NAMES_THE_MODEL = re.compile(r"command|positional|arg:--model(.path)?|(annotation|volume|init|sidecar):.*")
_MAY_CHANGE_THE_MODEL = re.compile(
    r"model|parallel|dtype|precision|quantiz|compil|batch|(size|len|[^a-z][tpd]p)$", re.I
)
_KEEPS_CHANGING = 3
_MOST_INHERITED = 1.75
_FAR_LARGER = 2


class NearKey(Struct, frozen=True):
    key: Key
    difference: Difference

    @property
    def distance(self) -> tuple[bool, ...]:
        """A key for sorting.

        It is coarse, so that among keys that are about as near, the one with the most units is taken.
        """
        differs = self.difference
        return (
            not differs.is_inheritable,
            "cpu" in differs.relevant,
            differs.changes_the_tools,
            any(map(_NAMES_THE_MODEL.fullmatch, differs.relevant)),
            bool(differs.relevant),
        )


def other_keys(backend: Backend, keyring: Keyring, own_id: str, compare: Callable[[Key], NearKey]) -> list[NearKey]:
    """Returns the recently used keys that are worth comparing, each in its latest variant."""
    hints = _nearest_first(compare(key) for key in catalog.recent_keys(backend) if key.id != own_id)
    listings = (names.of_key(backend, hint.key.id) for hint in hints[: 2 * _MOST_COMPARED])
    found = ((key, items) for items in listings if (key := key_of(backend, keyring, items)))
    by_use = sorted(islice(found, _MOST_COMPARED), key=lambda pair: names.last_use(pair[1]), reverse=True)
    return [compare(key) for key, _ in by_use]


def nearest(keys: list[NearKey], inheritable_size: Callable[[NearKey], int]) -> NearKey | None:
    """Returns the best key to inherit from, or the nearest if none has anything for us."""
    found = _nearest_first(keys)
    sources = [candidate for candidate in found[:_MOST_COMPARED] if candidate.difference.is_inheritable]
    candidates = (
        [(source, size) for source in sources if (size := inheritable_size(source))] if len(sources) > 1 else []
    )
    if not candidates:
        return next(iter(found), None)
    # Only a far larger key beats a closer or newer one. Otherwise the one with the most stale files would always win.
    largest = max(size for source, size in candidates if source.distance == candidates[0][0].distance)
    return next(source for source, size in candidates if size * _FAR_LARGER >= largest)


def changing_factor(keys: list[NearKey]) -> str:
    """Returns a variable or a flag in which alone several of these keys differ from ours, such as a job's id."""
    alone = Counter(near.difference.names[0] for near in keys if len(near.difference.names) == 1)
    often = (name for name, count in alone.most_common() if count >= _KEEPS_CHANGING)
    settings = (name for name in often if name.startswith(("env:", "arg:")))
    return next((name for name in settings if not _MAY_CHANGE_THE_MODEL.search(name)), "")


def _nearest_first(keys: Iterable[NearKey]) -> list[NearKey]:
    return sorted(keys, key=lambda near: (near.distance, len(near.difference.names)))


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
