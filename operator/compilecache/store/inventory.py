"""What a store holds, whether it is whole, and how to be rid of it."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from compilecache.protocol.outcomes import CacheError, KeyNote
from compilecache.store import names, notes, stored_keys
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.key_folder import KeyFolder
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.support.progress import Progress
from compilecache.support.threads import in_order


class KeyListing(Struct):
    """What a store holds of one key. Its factors are empty if no layer could be read."""

    key: str
    factors: dict[str, str]
    items: list[Item]
    note: KeyNote = KeyNote()

    @property
    def workloads(self) -> tuple[str, ...]:
        """The workloads that use it. Outside a cluster, that is the name given with --key."""
        return self.note.workloads or ((self.factors["name"],) if "name" in self.factors else ())

    @property
    def generation(self) -> int:
        return names.newest_generation(self.items)

    @property
    def layers(self) -> list[Item]:
        return names.current(self.items, Kind.LAYER)

    @property
    def ranks(self) -> list[str]:
        return sorted(names.ranks_in(self.items))

    @property
    def is_in_use(self) -> bool:
        """Whether it has files or users. A pod that has loaded its former key uses this one before it has a layer."""
        return bool(self.size) or any(item.kind == Kind.USED for item in self.items)

    @property
    def size(self) -> int:
        return names.total_size(item for item in self.items if item.kind != Kind.NOTE)


class KeyFilter(Struct, frozen=True):
    """Which keys a command is for."""

    key: str | None = None  # A key's id, a rank's, or the name that was given with --key.
    workload: str | None = None

    @property
    def is_everything(self) -> bool:
        return self.key is None and self.workload is None

    def matches(self, keys: KeyListing) -> bool:
        is_the_key = self.key is None or self.key in (keys.key, keys.factors.get("name"), *keys.ranks)
        return is_the_key and self.workload in (None, *keys.workloads)


ALL_KEYS = KeyFilter()


def list_keys(backend: Backend, key_filter: KeyFilter = ALL_KEYS) -> list[KeyListing]:
    """Returns the matching keys, the most recently used first."""

    def listing(items: list[Item]) -> KeyListing:
        key = stored_keys.key_of(backend, Keyring(), items)
        return KeyListing(items[0].key_id, key.factors if key else {}, items, notes.read(backend, items))

    by_use = sorted(names.by_key(names.everything(backend)).values(), key=names.last_use, reverse=True)
    return list(filter(key_filter.matches, in_order(listing, by_use, threads=8)))


def nothing_there(backend: Backend, key_filter: KeyFilter) -> str:
    key = "" if key_filter.key is None else f" under the key {key_filter.key!r}"
    workload = "" if key_filter.workload is None else f" of the workload {key_filter.workload!r}"
    return f"{backend.location} holds no cache{key}{workload}" + ("" if key_filter.is_everything else "; see `ls`")


def faults(backend: Backend, keyring: Keyring, keys: list[KeyListing], progress: Progress) -> Iterator[CacheError]:
    """Reads every layer whole, and yields what is wrong. It changes nothing."""
    layers = [item for listing in keys for item in listing.layers]
    advance = progress("verifying", names.total_size(layers))
    for item in layers:
        try:
            with suppress(VanishedError):
                KeyFolder(backend, keyring, item.key_id).open(item.name, item.generation).verify()
        except CacheError as error:
            yield error
        advance(item.blob.size)


def purge(backend: Backend, listing: KeyListing) -> None:
    """Deletes a key's files. It starts a new generation first, or running pods would put them straight back."""
    key_folder = KeyFolder(backend, Keyring(), listing.key, parts=None, ranks=listing.ranks)
    try:
        key_folder.start_generation(listing.generation + 1)
    except CacheError:  # A full store has no room for it yet.
        _remove_older(key_folder, listing.generation + 1, spared=Kind.GENERATION)
        key_folder.start_generation(listing.generation + 1)
    _remove_older(key_folder, listing.generation + 1)


def _remove_older(key_folder: KeyFolder, generation: int, spared: Kind | None = None) -> None:
    for item in key_folder.items():
        if item.generation < generation and item.kind != spared:
            key_folder.backend.delete(item.name)
