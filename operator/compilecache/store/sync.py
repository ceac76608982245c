"""Copies layers between stores byte for byte, so that their signatures hold."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct, field

from compilecache.protocol.outcomes import CacheError, ErrorReason, KeyNote
from compilecache.store import identity, inventory, merge, names, notes
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.inventory import ALL_KEYS, KeyFilter
from compilecache.store.key_folder import RELISTINGS, KeyFolder, View
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind, Merge
from compilecache.store.space import SpaceWatch
from compilecache.support.progress import Advance, Progress, no_progress

_OF_USE = (Kind.USED, Kind.NOTE)


class KeyPlan(Struct):
    """What a sync does to one key.

    It holds names and not layers, since a whole store's indexes may not fit in memory.
    """

    key_id: str
    ranks: set[str]
    generation: int
    missing: list[Item] = field(default_factory=list)
    present: list[str] = field(default_factory=list)  # The source's layers whose units the target has.
    merges: list[Merge] = field(default_factory=list)  # In the source.
    surplus: list[str] = field(default_factory=list)  # In the target.
    copies: set[str] = field(default_factory=set)  # The target's layers that hold what is present.
    faults: list[CacheError] = field(default_factory=list)

    @property
    def size(self) -> int:
        return names.total_size(self.missing)


class Sync(Struct, frozen=True):
    source: Backend
    target: Backend
    keyring: Keyring = Keyring()
    move: bool = False
    mirror: bool = False
    verify: bool = False  # Also read what the target has already. Moving and mirroring always do.
    # Whose files stay if one store has purged a key and the other has not. With neither, that is a fault.
    wins: Literal["", "source", "target"] = ""

    def plans(self, key_filter: KeyFilter = ALL_KEYS) -> list[KeyPlan]:
        """Compares the stores, and returns a plan for each key. It writes nothing."""
        keys = inventory.list_keys(self.source, key_filter)
        # An empty store is fine, but a mistyped source must neither pass for a sync nor empty a mirror.
        if not (keys or (identity.read(self.source) and (key_filter.is_everything or self.mirror))):
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, inventory.nothing_there(self.source, key_filter))
        extra = inventory.list_keys(self.target, key_filter) if self.mirror else []
        ranks: dict[str, set[str]] = defaultdict(set)
        for listing in keys + extra:
            ranks[listing.key].update(listing.ranks)
        return [self._plan(key_id, ranks[key_id]) for key_id in sorted(ranks)]

    def run(self, plans: list[KeyPlan], progress: Progress = no_progress) -> list[CacheError]:
        """Carries the plans out, and returns what went wrong. A key that fails does not stop the others."""
        total = sum(plan.size for plan in plans)
        SpaceWatch.of_store(self.target, total).require(total)
        if set(identity.ensure(self.target)) & set(identity.read(self.source)) and self.move:
            raise CacheError(
                ErrorReason.STORE_UNWRITABLE, "both have one marker, so they may be one store; nothing moved"
            )
        advance = progress("copying", total)
        done = [self._sync_key(plan, advance) for plan in plans]
        return [fault for plan in done for fault in (*plan.faults, *self._confirm(plan))]

    def _key_folders(self, key_id: str, ranks: set[str]) -> tuple[KeyFolder, KeyFolder]:
        stores = self.source, self.target
        source, target = (KeyFolder(store, self.keyring, key_id, parts=None, ranks=ranks) for store in stores)
        return source, target

    def _plan(self, key_id: str, ranks: set[str]) -> KeyPlan:
        source, target = self._key_folders(key_id, ranks)
        in_source, in_target = source.view(all_units=True), target.view(all_units=True)
        plan = KeyPlan(key_id, ranks, in_source.generation, faults=list(in_source.failures.values()))
        purged = _purged_side(in_source, in_target)
        mirror = self.mirror or (self.wins == "source" and (purged == "source" or bool(purged and in_source.layers)))
        if purged and not mirror:
            message = f"key {key_id} was purged or quarantined in the {purged}; --delete replaces the target's"
            if in_source.layers and not self.wins:
                plan.faults.append(CacheError(ErrorReason.STORE_UNWRITABLE, message))
            return KeyPlan(key_id, ranks, generation=1, faults=plan.faults)  # The target's generation stays.
        # Nothing is deleted before its copy has been read whole.
        if in_source.layers and (self.verify or self.move or mirror):
            plan.surplus = [layer.name for layer in in_target.layers if _is_damaged(layer)]
        intact = [layer for layer in _unsuspected(in_target) if layer.name not in plan.surplus]
        is_there = _has_a_copy if mirror else self._has_its_units
        by_part = _by_part(intact)
        plan.present = [layer.name for layer in in_source.layers if is_there(layer, by_part[names.part_of(layer.name)])]
        plan.copies = {layer.name for layer in intact}
        lacking = {layer.name for layer in in_source.layers}.difference(plan.present)
        opened = {layer.name for layer in in_source.layers}
        plan.merges = [pair for pair in names.merges(in_source.items) if pair.replacement.name in opened]
        lacking -= {source.name for _, source, _ in plan.merges}
        plan.missing = [item for item in in_source.items if item.name in lacking]
        if mirror and not plan.faults:
            identities = {layer.identity for layer in in_source.layers}
            kept = {*in_source.named(Kind.GENERATION), *(x.name for x in intact if x.identity in identities)}
            kinds = (Kind.LAYER, Kind.GENERATION, Kind.SUSPECT, *(() if in_source.layers else _OF_USE))
            plan.surplus = [item.name for item in in_target.items if item.kind in kinds and item.name not in kept]
        return plan

    def _has_its_units(self, layer: Layer, others: list[Layer]) -> bool:
        """Whether other layers of its part hold this one's units. The target may have compacted an earlier copy."""
        if _has_a_copy(layer, others) or not others:
            return bool(others)
        # Whoever trusts this layer's signer may not trust the others'.
        best = merge.winners(o for o in others if self.keyring.verifies or layer.signature.by in ("", o.signature.by))
        return all(unit.name in best and merge.makes_redundant(best[unit.name], unit) for unit in layer.units)

    def _sync_key(self, plan: KeyPlan, advance: Advance) -> KeyPlan:
        """Copies one key, and returns the plan as it was carried out."""
        fault = CacheError(ErrorReason.STORE_UNAVAILABLE, f"key {plan.key_id} kept changing")
        for attempt in range(RELISTINGS):
            try:
                # A later generation would hide what a pod has saved in the target since the plan.
                plan = self._plan(plan.key_id, plan.ranks) if attempt or plan.generation > 1 else plan
                plan.faults += self._copy_missing(plan, advance)
                self._finish(plan)
                return plan
            except VanishedError:  # Either store was compacted meanwhile.
                continue
            except CacheError as error:
                fault = error
                break
        return KeyPlan(plan.key_id, plan.ranks, plan.generation, faults=[*plan.faults, fault])

    def _confirm(self, plan: KeyPlan) -> Iterator[CacheError]:
        """Checks that the target still has the key, and for a move deletes it from the source.

        It runs after all copies, since a full target may drop one key to make room for the next.
        """
        try:
            if plan.present and self.move:
                self._move_out(plan)
            elif plan.present:
                self._check_arrival(plan)
        except CacheError as error:
            yield error

    def _check_arrival(self, plan: KeyPlan) -> None:
        source, target = self._key_folders(plan.key_id, plan.ranks)
        items = target.items()
        if names.newest_generation(items) != plan.generation:
            raise CacheError(ErrorReason.STORE_UNWRITABLE, f"key {plan.key_id} was purged in the target meanwhile")
        if plan.copies.difference(plan.surplus) <= {item.name for item in items}:
            return
        # It has compacted them, or dropped them. Other layers of the key may have come since.
        in_target = _by_part(_unsuspected(target.view(all_units=True)))
        copied = source.view_of(plan.present, plan.generation, all_units=True)
        for error in copied.failures.values():
            if not isinstance(error, VanishedError):
                raise error
        if not (in_target and all(self._has_its_units(x, in_target[names.part_of(x.name)]) for x in copied.layers)):
            raise CacheError(ErrorReason.STORE_FULL, f"the target has dropped key {plan.key_id} again")

    def _move_out(self, plan: KeyPlan) -> None:
        source, target = self._key_folders(plan.key_id, plan.ranks)
        # Two moves against each other would each rely on the copy that the other deletes. One at least sees the other.
        own_marker = names.unique(plan.key_id, plan.generation, Kind.MOVING)
        with suppress(CacheError):  # A full store must still be emptied.
            self.source.mark(own_marker)
        try:
            if any(item.kind == Kind.MOVING for item in target.items()):
                message = f"key {plan.key_id} is being moved out of the target; after a killed move, prune in an hour"
                raise CacheError(ErrorReason.STORE_UNWRITABLE, message)
            self._check_arrival(plan)
            markers = [item.name for item in source.items() if item.kind in _OF_USE]
            # Merged layers were not copied, and would count again once their replacement has gone.
            merged = [item.name for marker, layer, _ in plan.merges for item in (layer, marker) if not plan.faults]
            for name in markers + merged + plan.present:
                self.source.delete(name)
        finally:
            self.source.delete(own_marker)

    def _copy_missing(self, plan: KeyPlan, advance: Advance) -> Iterator[CacheError]:
        source, target = self._key_folders(plan.key_id, plan.ranks)

        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                advance(len(chunk))
                yield chunk

        for item in sorted(plan.missing, key=lambda item: item.blob.mtime):  # The latest variant stays the latest.
            try:
                layer = source.open(item.name, item.generation)
                SpaceWatch.of_store(self.target, item.blob.size, item.name).require(item.blob.size)
                chunks = counted(layer.stored_bytes(item.blob.size))
                plan.copies.add(target.add_verified(item.generation, chunks, item.part))
                plan.present.append(item.name)
            except CacheError as error:
                if error.reason != ErrorReason.LAYER_DAMAGED:
                    raise
                yield error

    def _finish(self, plan: KeyPlan) -> None:
        source, target = self._key_folders(plan.key_id, plan.ranks)
        # Also for a purged key with no layers, or the purged files could come back in the target.
        if plan.generation > 1 and (plan.present or not plan.faults):
            target.start_generation(plan.generation)
        for name in plan.surplus if not plan.faults else ():
            self.target.delete(name)
        if plan.present and (note := notes.read(self.source, source.items())) != KeyNote():
            notes.add(self.target, target.items(), note, keeps_its_times=True)
        if plan.missing:
            with suppress(VanishedError):
                _drop_duplicates(target)


def _purged_side(source: View, target: View) -> str:
    """Returns which store has purged the key, if a copy would undo that or hide the target's own files."""
    if target.generation > source.generation:
        return "target"
    return "source" if source.generation > target.generation and (target.layers or target.failures) else ""


def _unsuspected(view: View) -> list[Layer]:
    suspects = view.named(Kind.SUSPECT)
    return [layer for layer in view.layers if names.suspect(layer.name) not in suspects]


def _by_part(layers: list[Layer]) -> dict[names.Part, list[Layer]]:
    grouped = defaultdict(list)
    for layer in layers:
        grouped[names.part_of(layer.name)].append(layer)
    return grouped


def _has_a_copy(layer: Layer, others: list[Layer]) -> bool:
    return any(other.identity == layer.identity for other in others)


def _is_damaged(layer: Layer) -> bool:
    try:
        layer.verify()
    except CacheError as error:
        if error.reason != ErrorReason.LAYER_DAMAGED and not isinstance(error, VanishedError):
            raise
        return True
    return False


def _drop_duplicates(key_folder: KeyFolder) -> None:
    """Deletes the extra copies that syncs made at once.

    Each keeps the lowest name that it sees, so one always stays.
    """
    copies: dict[object, list[Layer]] = defaultdict(list)
    key_folder.remove_damaged(view := key_folder.view(all_units=True))
    for layer in sorted(view.layers, key=lambda layer: layer.name):
        copies[layer.identity].append(layer)
    for kept, *others in copies.values():
        if others:
            with key_folder.marking_damage(kept):
                kept.verify()
        for layer in others:
            key_folder.backend.delete(layer.name)
