"""One key's part of a store."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct, structs

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import names
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.signing import Keyring
from compilecache.store.merge import Union
from compilecache.store.names import WHOLE_KEY, Item, Kind, Part
from compilecache.support.threads import in_order

RELISTINGS = 20  # A listing is repeated when a compaction has deleted one of its layers.
_MARKERS_DELETED = 3
_OF_ALL_PARTS = (Kind.USED, Kind.GENERATION, Kind.NOTE)


class View(Struct):
    """The newest generation of a key, at one moment.

    Each layer lists only the units in which it beats the others, unless the view was made with `all_units`.
    """

    generation: int
    layers: list[Layer]
    failures: dict[str, CacheError]  # By the name of the layer that would not open.
    items: list[Item]

    def named(self, kind: Kind) -> list[str]:
        return [item.name for item in self.items if item.kind == kind]


class KeyFolder:
    """One key's files. It sees those of `parts`. With None it sees all, but those of `ranks` alone among the ranks'.

    Of the layers that ranks share, it sees only the units that pass `is_for_any_rank`, if that is given.
    """

    def __init__(
        self,
        backend: Backend,
        keyring: Keyring,
        key_id: str,
        parts: Collection[Part] | None = (WHOLE_KEY,),
        is_for_any_rank: Callable[[StoredUnit], bool] | None = None,
        ranks: Collection[str] = (),
    ) -> None:
        self.backend = backend
        self.keyring = keyring
        self.key_id = key_id
        self._parts = parts
        self._is_for_any_rank = is_for_any_rank
        self.ranks = sorted(ranks if parts is None else {part.rank for part in parts} - {""})

    def items(self) -> list[Item]:
        return self._listing()[1]

    def _listing(self) -> tuple[int, list[Item]]:
        """Returns the newest generation, which is the same for all parts, and the items that we see."""
        items = names.of_key(self.backend, self.key_id, self.ranks)
        seen = [item for item in items if self._parts is None or item.part in self._parts or item.kind in _OF_ALL_PARTS]
        return names.newest_generation(items), seen

    def view(self, skip: Collection[str] = (), all_units: bool = False) -> View:
        for _ in range(RELISTINGS):
            view = self._view(skip, all_units)
            if not any(isinstance(error, VanishedError) for error in view.failures.values()):
                break
        return view

    def _view(self, skip: Collection[str], all_units: bool) -> View:
        """Lists and opens the layers. A merged one is left out, unless its replacement will not open."""
        generation, items = self._listing()
        current = [i.name for i in items if (i.kind, i.generation) == (Kind.LAYER, generation) and i.name not in skip]
        replacements = {
            source.name: replacement.name for _, source, replacement in names.merges(items) if not all_units
        }
        failures: dict[str, CacheError] = {}
        while True:
            readable = [name for name in current if name not in failures]
            view = self.view_of(
                [name for name in readable if replacements.get(name) not in readable], generation, all_units
            )
            failures |= view.failures
            if view.failures.keys().isdisjoint(replacements.values()):
                return structs.replace(view, failures=failures, items=items)

    def view_of(self, layer_names: list[str], generation: int, all_units: bool = False) -> View:
        view, union = View(generation, [], {}, []), Union()

        def attempt(name: str) -> Layer | CacheError:
            try:
                return self.open(name, generation)
            except CacheError as error:
                return error

        for name, opened in zip(layer_names, in_order(attempt, layer_names, threads=4), strict=True):
            if not isinstance(opened, Layer):
                view.failures[name] = opened
                continue
            view.layers.append(opened)
            if self._is_for_any_rank and not names.part_of(name).rank:
                opened.units = list(filter(self._is_for_any_rank, opened.units))
            if len(layer_names) > 1 and not all_units:
                union.add(opened)
        union.assign_to_layers()
        return view

    def open(self, name: str, generation: int) -> Layer:
        part = names.part_of(name)
        return Layer(self.backend, self.keyring, name, (part.rank or self.key_id, part.variant, generation))

    def add(self, generation: int, chunks: Iterable[bytes], part: Part = WHOLE_KEY, token: str = "") -> str:
        name = names.unique(self.key_id, generation, Kind.LAYER, part, token=token)
        self.backend.put(name, chunks)
        return name

    def add_verified(self, generation: int, chunks: Iterable[bytes], part: Part) -> str:
        """Adds a layer and reads it back. Use it where other copies will be deleted afterwards."""
        name = self.add(generation, chunks, part)
        try:
            self.open(name, generation).verify()
        except CacheError as error:
            # Only then. A layer that is sound may already be relied on by another saver.
            if error.reason == ErrorReason.LAYER_DAMAGED:
                self.backend.delete(name)
            raise
        return name

    @contextmanager
    def marking_damage(self, layer: Layer) -> Iterator[None]:
        """Marks the layer as suspect if the block finds it damaged. The next saver deals with it."""
        try:
            yield
        except CacheError as error:
            if error.reason == ErrorReason.LAYER_DAMAGED:
                self.mark_suspect(layer.name)
            raise

    def start_generation(self, generation: int) -> None:
        self.backend.mark(names.fixed(self.key_id, generation, Kind.GENERATION))

    def mark_used(self, view: View, variant: str, read_only: bool = False) -> None:
        """Records a use, with a new marker. Some mounts cannot overwrite or touch a file."""
        if read_only:
            if view.layers:
                self.backend.note_use(view.layers[0].name)
            return
        part = Part(variant, rank=next(iter(self.ranks), ""))
        self.backend.mark(names.unique(self.key_id, view.generation, Kind.USED, part))
        # Each loader deletes a few at random. Otherwise every loader of a crowd would delete every other's.
        markers = (item.name for item in view.items if (item.kind, item.part.variant) == (Kind.USED, variant))
        for older in sorted(markers, key=lambda _: os.urandom(4))[:_MARKERS_DELETED]:
            self.backend.delete(older)

    def mark_suspect(self, layer_name: str) -> None:
        """Tells savers of a damaged frame. They read only indexes, and would not meet it themselves."""
        self.backend.mark(names.suspect(layer_name))

    def remove_damaged(self, view: View) -> list[CacheError]:
        """Takes damaged layers out of the view, and out of the store if we may. A suspect is read whole first."""
        suspects = view.named(Kind.SUSPECT)
        for layer in [layer for layer in view.layers if names.suspect(layer.name) in suspects]:
            try:
                layer.verify()
            except CacheError as error:
                view.layers.remove(layer)
                view.failures[layer.name] = error
        damaged = {name: error for name, error in view.failures.items() if error.reason == ErrorReason.LAYER_DAMAGED}
        undecided = {names.suspect(name) for name in view.failures if name not in damaged}
        with suppress(CacheError):
            for name in [*damaged, *(marker for marker in suspects if marker not in undecided)]:
                self.backend.delete(name)
        return list(damaged.values())
