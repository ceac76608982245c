"""What a rank does for its group. Ranks share their kernels, and get their graphs all or none."""

from contextlib import suppress

from msgspec import structs

from compilecache.engine.cache import Cache
from compilecache.frameworks.scan import Tree
from compilecache.keys.key import Key, hashed
from compilecache.keys.rank import may_be_alone
from compilecache.keys.reuse import Policy
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import merge, names
from compilecache.store.key_folder import KeyFolder, View
from compilecache.store.membership import Membership, Rank
from compilecache.store.names import Item, Kind, Part
from compilecache.store.stored_keys import key_of

_MOST_OTHER_KEYS = 8  # A job has a key for each spec that its pods have. Only the largest are read.


class Group:
    """A rank's group, as the store shows it now."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._membership = Membership(names.everything(cache.backend), _rank(cache))
        self.size, self.incomplete = len(self._membership.ranks), len(self._membership.incomplete)
        # Workers that only read leave no markers, so a read-only head cannot know that it is alone.
        has_others = self._membership.has_others or cache.settings.read_only
        self.is_alone = may_be_alone(cache.key.factors["rank"]) and not has_others

    def join(self) -> None:
        self._cache.backend.mark(_rank(self._cache).new_marker())
        for name in self._membership.outdated_markers:
            self._cache.backend.delete(name)

    @property
    def policy(self) -> Policy:
        is_complete = not self.incomplete
        return structs.replace(self._cache.policy, has_other_ranks=not self.is_alone, all_ranks_get_graphs=is_complete)

    def other_keys(self) -> list[Key]:
        """Returns the keys of the job's ranks with another spec, such as the leader."""
        cache = self._cache
        listings = sorted((self._membership.keys[key_id] for key_id in self._membership.other_keys), key=_shared_size)
        keys = filter(None, (key_of(cache.backend, cache.keyring, items) for items in listings[-_MOST_OTHER_KEYS:]))
        return [key for key in keys if key.may_use_accelerator == cache.key.may_use_accelerator]

    def quarantine_other_keys(self, bad_generation: int) -> None:
        """Starts a new generation of the job's other keys, which have copies of our kernels.

        Only the first rank does it.
        """
        cache, keys = self._cache, self._membership.keys
        if names.newest_generation(keys[cache.key.shared.id]) > bad_generation:
            return
        for key_id in self._membership.other_keys:
            KeyFolder(cache.backend, cache.keyring, key_id).start_generation(names.newest_generation(keys[key_id]) + 1)


def graphs_in(tree: Tree) -> set[bytes]:
    return {name for name, unit in tree.units.items() if unit.rule.graph and unit.files}


def lacks_stored_graphs(cache: Cache, view: View) -> bool:
    stored = {name for name, unit in merge.winners(view.layers).items() if cache.root.rules.of(unit).graph}
    return bool(stored and stored - graphs_in(cache.root.scan()))


def record_graphs(cache: Cache, generation: int, items: list[Item], local: set[bytes], stored: set[bytes]) -> None:
    """Tells the other ranks whether this one would find its graphs. Call it after each save, also a failed one."""
    marker, own = _complete_marker(cache, generation), _rank(cache)
    is_marked = any(item.name == marker for item in items)
    with suppress(CacheError):
        # Its load failed before it could join.
        if not any(item.kind == Kind.MEMBER and Rank.of(item) == own for item in items):
            cache.backend.mark(own.new_marker())
        if local and local.issubset(stored) and not is_marked:
            cache.backend.mark(marker)
        elif local and local.isdisjoint(stored) and is_marked:
            cache.backend.delete(marker)


def record_if_unreadable(cache: Cache, view: View) -> None:
    """Marks this rank as without graphs if none of its layers is trusted, as after signing was turned on."""
    part = _part(cache)
    untrusted = (name for name, error in view.failures.items() if error.reason == ErrorReason.LAYER_UNTRUSTED)
    if part in map(names.part_of, untrusted) and part not in (names.part_of(layer.name) for layer in view.layers):
        cache.backend.delete(_complete_marker(cache, view.generation))


def record_if_without_graphs(cache: Cache) -> None:
    """Marks a rank that has started without a graph, such as a launcher, as complete. Then it holds back no other."""
    if not graphs_in(cache.root.scan(cache.settings.exclude)):
        cache.backend.mark(_complete_marker(cache, names.newest_generation(cache.key_folder.items())))


def _part(cache: Cache) -> Part:
    return Part(cache.key.variant, cache.key.of_rank.id)


def _rank(cache: Cache) -> Rank:
    return Rank(cache.key.shared.id, _part(cache), cache.job, place=hashed(cache.key.factors["rank"]))


def _complete_marker(cache: Cache, generation: int) -> str:
    return names.fixed(cache.key.shared.id, generation, Kind.COMPLETE, _part(cache))


def _shared_size(items: list[Item]) -> int:
    return names.total_size(item for item in items if not item.part.rank)
