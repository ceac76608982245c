"""Where a load looks beyond its own key: its other variants, its former key, and the nearest key."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import structs

from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.load.restore import Source
from compilecache.frameworks.units import totals
from compilecache.keys.key import Key
from compilecache.keys.reuse import Policy, difference
from compilecache.migrations.earlier_factors import as_it_was
from compilecache.migrations.former_key import former_difference
from compilecache.protocol.outcomes import CacheError
from compilecache.store import inheritance, shedding
from compilecache.store.inheritance import NearKey
from compilecache.store.layer.signing import Keyring
from compilecache.store.stored_keys import variants_of

_VARIANTS_READ = 8


def likely_key(cache: Cache) -> Key:
    """Fills in our pending factors from the latest variant that agrees in the others. They stay if there is none."""
    key = cache.key
    # Signatures are checked when the layers are opened, so that a load can say what is wrong with them.
    for variant in _own_variants(cache, Keyring()) if key.pending else ():
        likely = key.assuming(variant)
        if likely.observed == variant.observed and not set(likely.unknown) - (set(key.unknown) - set(key.pending)):
            return likely
    return key


def after_a_miss(cache: Cache, policy: Policy, generation: int, deadline: Deadline) -> Iterator[Source]:
    """Yields the sources to try, the best first. A miss is a miss, whatever is wrong with the other keys."""

    def inheritable_size(near: NearKey) -> int:
        source = _source(cache, near, policy)
        usable, _ = source.usable(shedding.current_units(source.folder.view().layers), cache.root.rules)
        return totals(usable.values()).size

    def nearest() -> tuple[NearKey | None, str]:
        keys = [
            _compared(cache, key) for key in _own_variants(cache, cache.keyring) if key.variant != cache.key.variant
        ]
        # A later generation was started to be rid of bad files, which may have come from another key.
        if generation == 1:
            own_id = cache.key.shared.id
            keys += inheritance.other_keys(cache.backend, cache.keyring, own_id, lambda key: _compared(cache, key))
        changing = inheritance.changing_factor(keys)
        return inheritance.nearest(keys, inheritable_size), changing

    # The former key has no variants, so it is the best source only for a pod that has none either.
    if generation == 1 and not cache.key.assuming(Key({})).observed:
        yield from former(cache, policy)
    with suppress(CacheError):
        near, changing = deadline.run(nearest)
        if near:
            yield structs.replace(_source(cache, near, policy), changing=changing)


def _own_variants(cache: Cache, keyring: Keyring) -> Iterator[Key]:
    return islice(variants_of(cache.backend, keyring, cache.listing(), cache.key.shared), _VARIANTS_READ)


def former(cache: Cache, policy: Policy) -> Iterator[Source]:
    if cache.former_key and cache.former_key.id != cache.key.shared.id:
        near = NearKey(cache.former_key, former_difference(cache.key, cache.former_key, cache.former_key))
        yield _source(cache, near, policy)


def _compared(cache: Cache, other: Key) -> NearKey:
    own = cache.key.shared.assuming(other)
    ways = [NearKey(other, difference(key, other)) for key in (own, as_it_was(own, cache.earlier_factors, other))]
    if cache.former_key and not other.observed:
        ways.append(NearKey(other, former_difference(cache.key, cache.former_key, other)))
    return min(ways, key=lambda near: len(near.difference.names))


def _source(cache: Cache, near: NearKey, policy: Policy) -> Source:
    return Source(near.key, cache.folder_of(near.key), near.difference, policy)
