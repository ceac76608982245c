"""Copies layers between stores byte for byte, so that their signatures hold."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, field

from compilecache.api.outcomes import CacheError, Trouble
from compilecache.store import inventory, marker, merge, names
from compilecache.store.backends.interface import Backend, VanishedError
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.signing import Keyring
from compilecache.store.names import Item, Kind
from compilecache.store.shelf import RELISTINGS, Shelf, View
from compilecache.store.space import SpaceWatch
from compilecache.support.progress import Advance, Progress, unseen


class Plan(Struct):
    """For one key. It holds names and not layers, since the indexes of a whole store may not fit in memory."""

    key_id: str
    generation: int
    missing: list[Item] = field(default_factory=list)
    present: dict[str, list[str]] = field(default_factory=dict)  # A source layer -> the target's that hold its units.
    surplus: list[str] = field(default_factory=list)  # In the target.
    faults: list[CacheError] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(item.blob.size for item in self.missing)


class Sync(Struct, frozen=True):
    source: Backend
    target: Backend
    keyring: Keyring = Keyring()
    move: bool = False
    mirror: bool = False
    verify: bool = False  # Also what the target has already. Moving and mirroring always do.

    def plans(self, only: str | None = None) -> list[Plan]:
        """Writes nothing."""
        held, identity = inventory.holdings(self.source, only), marker.read(self.source)
        if not held and (
            not identity or (only is not None and not self.mirror)
        ):  # A slip of the keyboard must not empty a mirror.
            raise CacheError(Trouble.STORE_UNAVAILABLE, inventory.nothing_there(self.source, only))
        extra = inventory.holdings(self.target, only) if self.mirror else []
        return [self._plan(key_id) for key_id in sorted({holding.key for holding in held + extra})]

    def carry_out(self, plans: list[Plan], progress: Progress = unseen) -> list[CacheError]:
        """Returns what went wrong. A key that fails does not stop the others."""
        total = sum(plan.size for plan in plans)
        SpaceWatch.of_store(self.target, total).require(total)
        if set(marker.ensure(self.target)) & set(marker.read(self.source)) and self.move:
            raise CacheError(Trouble.STORE_UNWRITABLE, "both have one marker, so they may be one store; nothing moved")
        advance = progress("copying", total)
        return [fault for plan in plans for fault in self._settle(plan, advance)]

    def _shelves(self, key_id: str) -> tuple[Shelf, Shelf]:
        return Shelf(self.source, self.keyring, key_id), Shelf(self.target, self.keyring, key_id)

    def _plan(self, key_id: str) -> Plan:
        source, target = self._shelves(key_id)
        theirs = target.view()  # First: whatever a rival sync has put there by now, the source had before.
        ours = source.view()
        plan = Plan(key_id, ours.generation, faults=list(ours.failures.values()))
        # A newer generation would hide the target's own, and an older one would never be read.
        apart = theirs.generation > ours.generation or (
            theirs.generation < ours.generation and (theirs.layers or theirs.failures)
        )
        if apart and not self.mirror:
            if ours.layers:
                where = "target" if theirs.generation > ours.generation else "source"
                message = f"key {key_id} was purged or quarantined in the {where}; --delete replaces the target's"
                plan.faults.append(CacheError(Trouble.STORE_UNWRITABLE, message))
            return plan
        if ours.layers and (self.verify or self.move or self.mirror):  # Nothing is deleted on the word of an index.
            plan.surplus = [layer.name for layer in theirs.layers if _is_damaged(layer)]
            theirs.layers = [layer for layer in theirs.layers if layer.name not in plan.surplus]
        items = {item.name: item for item in ours.items}
        for layer in ours.layers:
            if holders := self._holders(layer, theirs):
                plan.present[layer.name] = holders
            else:
                plan.missing.append(items[layer.name])
        if self.mirror and not plan.faults:
            kept = {name for holders in plan.present.values() for name in holders}
            kept |= {item.name for item in ours.items if item.kind == Kind.GENERATION}
            kinds = (Kind.LAYER, Kind.GENERATION, Kind.SUSPECT, *(() if ours.layers else (Kind.USED,)))
            plan.surplus = [item.name for item in theirs.items if item.kind in kinds and item.name not in kept]
        return plan

    def _holders(self, layer: Layer, view: View) -> list[str]:
        """The target may have compacted an earlier copy, so it is the units that count."""
        sound = [other for other in view.layers if names.suspect(other.name) not in view.named(Kind.SUSPECT)]
        if twins := [other.name for other in sound if other.identity == layer.identity]:
            return [min(twins)]
        if self.mirror or view.generation != layer.manifest.generation:
            return []
        # Whoever trusts this layer's signer may not trust the others'.
        peers = [o for o in sound if self.keyring.verifies or layer.signature.by in ("", o.signature.by)]
        best = merge.winners(peers)
        if not all(unit.name in best and merge.makes_redundant(best[unit.name], unit) for unit in layer.units):
            return []
        needed = {unit.name: best[unit.name] for unit in layer.units}
        return [other.name for other, units in merge.by_layer(peers, needed) if units]

    def _settle(self, plan: Plan, advance: Advance) -> list[CacheError]:
        for _ in range(RELISTINGS):
            try:
                plan.faults += self._copy_missing(plan, advance)
                self._finish(plan)
                break
            except VanishedError:  # Either store was compacted under us.
                plan = self._plan(plan.key_id)
            except CacheError as error:
                return [*plan.faults, error]
        else:
            plan.faults.append(CacheError(Trouble.STORE_UNAVAILABLE, f"key {plan.key_id} kept changing"))
        return plan.faults

    def _copy_missing(self, plan: Plan, advance: Advance) -> Iterator[CacheError]:
        source, target = self._shelves(plan.key_id)

        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                advance(len(chunk))
                yield chunk

        for item in plan.missing:
            try:
                layer = source.open(item.name, item.generation)
                target.add_verified(item.generation, counted(layer.stored_bytes(item.blob.size)))
                plan.present[item.name] = []
            except CacheError as error:
                if error.reason != Trouble.LAYER_DAMAGED:
                    raise
                yield error

    def _finish(self, plan: Plan) -> None:
        source, target = self._shelves(plan.key_id)
        if plan.generation > 1 and (plan.present or (self.mirror and not plan.faults)):
            target.start_generation(plan.generation)
        for name in plan.surplus if not plan.faults else ():
            self.target.delete(name)
        if plan.missing:
            with suppress(VanishedError):
                _drop_twins(target)
        if self.move and plan.present:
            for name in [*plan.present, *(item.name for item in source.items() if item.kind == Kind.USED)]:
                self.source.delete(name)


def _is_damaged(layer: Layer) -> bool:
    try:
        layer.verify()
    except CacheError as error:
        if error.reason != Trouble.LAYER_DAMAGED and not isinstance(error, VanishedError):
            raise
        return True
    return False


def _drop_twins(shelf: Shelf) -> None:
    """Rival syncs each make a copy. All of them keep the lowest name that they see, so one always stays."""
    twins: dict[object, list[Layer]] = defaultdict(list)
    shelf.remove_damaged(view := shelf.view())
    for layer in sorted(view.layers, key=lambda layer: layer.name):
        twins[layer.identity].append(layer)
    for kept, *others in twins.values():
        if others:
            shelf.verify(kept)
        for layer in others:
            shelf.backend.delete(layer.name)
