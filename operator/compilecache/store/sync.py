"""Copies layers between stores byte for byte, so that their signatures hold."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, field

from compilecache.api.outcomes import CacheError, KeyNote, Trouble
from compilecache.store import catalog, inventory, marker, merge, names, notes
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.inventory import EVERYTHING, Choice
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind, Merge
from compilecache.store.roster import recent_members
from compilecache.store.shelf import RELISTINGS, Shelf, View
from compilecache.store.space import SpaceWatch
from compilecache.support.progress import Advance, Progress, unseen

_ON_RANKS = (Kind.MEMBER, Kind.COMPLETE)
_TRACES = (Kind.USED, Kind.NOTE)


class Plan(Struct):
    """For one key. It holds names and not layers, since the indexes of a whole store may not fit in memory."""

    key_id: str
    generation: int
    missing: list[Item] = field(default_factory=list)
    present: list[str] = field(default_factory=list)  # The source's layers whose units the target has.
    markers: list[Item] = field(default_factory=list)  # The source's, on its ranks, that the target lacks.
    mergers: list[Merge] = field(default_factory=list)  # In the source.
    surplus: list[str] = field(default_factory=list)  # In the target.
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
    verify: bool = False  # Also what the target has already. Moving and mirroring always do.

    def plans(self, choice: Choice = EVERYTHING) -> list[Plan]:
        """Writes nothing."""
        held = inventory.holdings(self.source, choice)
        # An empty store is fine, but a slip of the keyboard must neither pass for a sync nor empty a mirror.
        if not (held or (marker.read(self.source) and (choice.is_everything or self.mirror))):
            raise CacheError(Trouble.STORE_UNAVAILABLE, inventory.nothing_there(self.source, choice))
        extra = inventory.holdings(self.target, choice) if self.mirror else []
        return [self._plan(key_id) for key_id in sorted({holding.key for holding in held + extra})]

    def carry_out(self, plans: list[Plan], progress: Progress = unseen) -> list[CacheError]:
        """Returns what went wrong. A key that fails does not stop the others."""
        total = sum(plan.size for plan in plans)
        SpaceWatch.of_store(self.target, total).require(total)
        if set(marker.ensure(self.target)) & set(marker.read(self.source)) and self.move:
            raise CacheError(Trouble.STORE_UNWRITABLE, "both have one marker, so they may be one store; nothing moved")
        # Members first, so that a job whose layers have only partly arrived does not look complete.
        members = [item for plan in plans for item in plan.markers if item.kind == Kind.MEMBER]
        recent = recent_members(names.everything(self.source)) if members else set()
        for member in sorted(members, key=lambda item: item.blob.mtime):
            if member.name in recent:
                self.target.mark(member.name)
        advance = progress("copying", total)
        settled = [self._settle(plan, advance) for plan in plans]
        faults = [fault for plan in settled for fault in (*plan.faults, *self._confirm(plan))]
        for store in (self.target, self.source) if self.move else (self.target,):
            catalog.discard(store)
        return faults

    def _shelves(self, key_id: str) -> tuple[Shelf, Shelf]:
        source, target = (Shelf(store, self.keyring, key_id, ranks=None) for store in (self.source, self.target))
        return source, target

    def _plan(self, key_id: str) -> Plan:
        source, target = self._shelves(key_id)
        ours, theirs = source.view(whole=True), target.view(whole=True)
        plan = Plan(key_id, ours.generation, faults=list(ours.failures.values()))
        if not self.mirror and (purged := _purged_side(ours, theirs)):
            message = f"key {key_id} was purged or quarantined in the {purged}; --delete replaces the target's"
            plan.faults += [CacheError(Trouble.STORE_UNWRITABLE, message)] if ours.layers else []
            return plan
        if ours.layers and (self.verify or self.move or self.mirror):  # Nothing is deleted on the word of an index.
            plan.surplus = [layer.name for layer in theirs.layers if _is_damaged(layer)]
        suspects = theirs.named(Kind.SUSPECT)
        sound = [x for x in theirs.layers if x.name not in plan.surplus and names.suspect(x.name) not in suspects]
        plan.present = [layer.name for layer in ours.layers if self._is_among(layer, sound)]
        lacking = {layer.name for layer in ours.layers}.difference(plan.present)
        opened = {layer.name for layer in ours.layers}
        plan.mergers = [merger for merger in names.merges(ours.items) if merger.replacement.name in opened]
        lacking -= {source.name for _, source, _ in plan.mergers}
        plan.missing = [item for item in ours.items if item.name in lacking]
        on_ranks = [item for item in ours.items if item.kind in _ON_RANKS]
        there = {item.name for item in theirs.items}
        plan.markers = [item for item in on_ranks if item.name not in there]
        if self.mirror and not plan.faults:
            identities = {layer.identity for layer in ours.layers}
            kept = {*ours.named(Kind.GENERATION), *(x.name for x in sound if x.identity in identities)}
            kept |= {item.name for item in on_ranks}
            kinds = (Kind.LAYER, Kind.GENERATION, Kind.SUSPECT, *_ON_RANKS, *(() if ours.layers else _TRACES))
            plan.surplus = [item.name for item in theirs.items if item.kind in kinds and item.name not in kept]
        return plan

    def _is_among(self, layer: Layer, others: list[Layer]) -> bool:
        """The target may have compacted an earlier copy, so it is the units that count."""
        if (has_twin := any(other.identity == layer.identity for other in others)) or self.mirror:
            return has_twin
        others = [other for other in others if names.rank_of(other.name) == names.rank_of(layer.name)]
        # Whoever trusts this layer's signer may not trust the others'.
        best = merge.winners(o for o in others if self.keyring.verifies or layer.signature.by in ("", o.signature.by))
        return all(unit.name in best and merge.makes_redundant(best[unit.name], unit) for unit in layer.units)

    def _settle(self, plan: Plan, advance: Advance) -> Plan:
        """Returns the plan as it was carried out."""
        fault = CacheError(Trouble.STORE_UNAVAILABLE, f"key {plan.key_id} kept changing")
        for attempt in range(RELISTINGS):
            try:
                plan = self._plan(plan.key_id) if attempt else plan
                plan.faults += self._copy_missing(plan, advance)
                self._finish(plan)
                return plan
            except VanishedError:  # Either store was compacted meanwhile.
                continue
            except CacheError as error:
                fault = error
                break
        return Plan(plan.key_id, plan.generation, faults=[*plan.faults, fault])

    def _confirm(self, plan: Plan) -> Iterator[CacheError]:
        """Once all keys have been copied, since a full target may drop one to make room for the next."""
        source, target = self._shelves(plan.key_id)
        try:
            if plan.present and not any(item.kind == Kind.LAYER for item in target.items()):
                raise CacheError(Trouble.STORE_FULL, f"the target has dropped key {plan.key_id} again")
            if self.move and plan.present:
                markers = [item.name for item in source.items() if item.kind in (Kind.COMPLETE, *_TRACES)]
                # Merged layers were not copied, and would count again once their replacement has gone.
                merged = [item.name for marker, layer, _ in plan.mergers for item in (layer, marker) if not plan.faults]
                for name in markers + merged + plan.present:
                    self.source.delete(name)
        except CacheError as error:
            yield error

    def _copy_missing(self, plan: Plan, advance: Advance) -> Iterator[CacheError]:
        source, target = self._shelves(plan.key_id)

        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                advance(len(chunk))
                yield chunk

        for item in plan.missing:
            try:
                layer = source.open(item.name, item.generation)
                target.add_verified(item.generation, counted(layer.stored_bytes(item.blob.size)), item.rank)
                plan.present.append(item.name)
            except CacheError as error:
                if error.reason != Trouble.LAYER_DAMAGED:
                    raise
                yield error

    def _finish(self, plan: Plan) -> None:
        source, target = self._shelves(plan.key_id)
        if plan.generation > 1 and (plan.present or plan.markers or (self.mirror and not plan.faults)):
            target.start_generation(plan.generation)
        for name in plan.surplus if not plan.faults else ():
            self.target.delete(name)
        for item in plan.markers:
            if item.kind == Kind.COMPLETE and not plan.faults:
                self.target.mark(item.name)
        if plan.present and (note := notes.read(self.source, source.items())) != KeyNote():
            notes.add(self.target, target.items(), note, keeps_its_times=True)
        if plan.missing:
            with suppress(VanishedError):
                _drop_twins(target)


def _purged_side(source: View, target: View) -> str:
    """An older generation would never be read, and a newer one would hide the target's own."""
    if target.generation > source.generation:
        return "target"
    return "source" if source.generation > target.generation and (target.layers or target.failures) else ""


def _is_damaged(layer: Layer) -> bool:
    try:
        layer.verify()
    except CacheError as error:
        if error.reason != Trouble.LAYER_DAMAGED and not isinstance(error, VanishedError):
            raise
        return True
    return False


def _drop_twins(shelf: Shelf) -> None:
    """Syncs that run at once each make a copy. All of them keep the lowest name that they see, so one always stays."""
    twins: dict[object, list[Layer]] = defaultdict(list)
    shelf.remove_damaged(view := shelf.view(whole=True))
    for layer in sorted(view.layers, key=lambda layer: layer.name):
        twins[layer.identity].append(layer)
    for kept, *others in twins.values():
        if others:
            with shelf.suspecting(kept):
                kept.verify()
        for layer in others:
            shelf.backend.delete(layer.name)
