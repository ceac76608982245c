"""What a store holds, whether it is whole, and how to be rid of it."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from compilecache.api.outcomes import CacheError, KeyNote
from compilecache.store import catalog, inheritance, names, notes
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.store.roster import keys_of_the_same_jobs
from compilecache.store.shelf import Shelf
from compilecache.support.progress import Progress
from compilecache.support.threads import in_order


class Holding(Struct):
    """One key. Its factors are empty if no layer would tell them."""

    key: str
    factors: dict[str, str]
    items: list[Item]
    note: KeyNote = KeyNote()

    @property
    def workloads(self) -> tuple[str, ...]:
        """Outside a cluster, the name that was given with --key."""
        return self.note.workloads or ((self.factors["name"],) if "name" in self.factors else ())

    @property
    def generation(self) -> int:
        return names.newest_generation(self.items)

    @property
    def layers(self) -> list[Item]:
        return names.current(self.items, Kind.LAYER)

    @property
    def ranks(self) -> list[str]:
        return sorted({item.rank for item in self.items if item.kind == Kind.MEMBER})

    @property
    def is_in_use(self) -> bool:
        """Also without a layer, where a pod has loaded its former key and has yet to save under this one."""
        return bool(self.size) or any(item.kind == Kind.USED for item in self.items)

    @property
    def size(self) -> int:
        return names.total_size(item for item in self.items if item.kind != Kind.NOTE)


class Choice(Struct, frozen=True):
    """Which keys a command is for. Either part stands for all keys of the same job."""

    key: str | None = None  # A key's id, a rank's, or the name that was given with --key.
    workload: str | None = None

    @property
    def is_everything(self) -> bool:
        return self.key is None and self.workload is None

    def takes(self, held: Holding) -> bool:
        is_the_key = self.key is None or self.key in (held.key, held.factors.get("name"), *held.ranks)
        return is_the_key and self.workload in (None, *held.workloads)


EVERYTHING = Choice()


def holdings(backend: Backend, choice: Choice = EVERYTHING) -> list[Holding]:
    """The most recently used first."""

    def holding(items: list[Item]) -> Holding:
        key = inheritance.key_of(backend, Keyring(), items)
        return Holding(items[0].key_id, key.factors if key else {}, items, notes.read(backend, items))

    items = names.everything(backend)
    by_use = sorted(names.by_key(items).values(), key=names.last_use, reverse=True)
    held = list(in_order(holding, by_use, threads=8))
    if choice.is_everything:
        return held
    wanted = keys_of_the_same_jobs(items, {each.key for each in held if choice.takes(each)})
    return [each for each in held if each.key in wanted]


def nothing_there(backend: Backend, choice: Choice) -> str:
    key = "" if choice.key is None else f" under the key {choice.key!r}"
    workload = "" if choice.workload is None else f" of the workload {choice.workload!r}"
    return f"{backend.location} holds no cache{key}{workload}" + ("" if choice.is_everything else "; see `ls`")


def faults(backend: Backend, keyring: Keyring, held: list[Holding], progress: Progress) -> Iterator[CacheError]:
    """Reads every layer whole, and changes nothing."""
    layers = [item for holding in held for item in holding.layers]
    advance = progress("verifying", names.total_size(layers))
    for item in layers:
        try:
            with suppress(VanishedError):
                Shelf(backend, keyring, item.key_id).open(item.name, item.generation).verify()
        except CacheError as error:
            yield error
        advance(item.blob.size)


def purge(backend: Backend, holding: Holding) -> None:
    """The new generation comes first. Without it, running pods would put the same files straight back."""
    shelf = Shelf(backend, Keyring(), holding.key, ranks=None)
    try:
        shelf.start_generation(holding.generation + 1)
    except CacheError:  # A full store has no room for it yet.
        _remove_older(shelf, holding.generation + 1, spared=Kind.GENERATION)
        shelf.start_generation(holding.generation + 1)
    _remove_older(shelf, holding.generation + 1)
    catalog.discard(backend)


def _remove_older(shelf: Shelf, generation: int, spared: Kind | None = None) -> None:
    for item in shelf.items():
        if item.generation < generation and item.kind not in (spared, Kind.MEMBER):
            shelf.backend.delete(item.name)
