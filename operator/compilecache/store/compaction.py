"""Merges a key's layers, so that a load opens few of them and the store holds about one copy."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from msgspec import structs

from compilecache.api.outcomes import CacheError, Trouble
from compilecache.cache.key import Key
from compilecache.store import merge, names
from compilecache.store.backends.interface import VanishedError
from compilecache.store.layer import format
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.writer import LayerWriter, compress
from compilecache.store.shelf import Shelf
from compilecache.store.space import SpaceWatch
from compilecache.support.threads import on_all_cpus

MAX_LAYERS = 8
_MAX_WASTE = 0.2  # The share of stored bytes that no reader would pick.
_ROUNDS = 10


def may_need_compaction(shelf: Shelf) -> bool:
    """From a listing alone. Small layers beside one large one are the usual case, and need no index read."""
    by_rank = defaultdict(list)
    for item in shelf.items():
        if item.kind == names.Kind.LAYER:
            by_rank[item.rank].append(item.blob.size)
    return any(
        len(sizes) > MAX_LAYERS or sum(sizes) - max(sizes) > _MAX_WASTE / 2 * sum(sizes) for sizes in by_rank.values()
    )


def worth_merging(layers: list[Layer]) -> list[Layer]:
    if len(layers) < 2:
        return []
    total = sum(layer.manifest.bytes for layer in layers)
    if total - sum(unit.size for unit in merge.winners(layers).values()) > _MAX_WASTE * total:
        return layers
    if len(layers) <= MAX_LAYERS:
        return []
    # A layer that dwarfs all smaller ones stays, so that a few new kernels never cause gigabytes to be rewritten.
    largest_first = sorted(layers, key=lambda layer: -layer.manifest.bytes)
    kept = 0
    for layer in largest_first[: MAX_LAYERS // 2]:
        total -= layer.manifest.bytes
        if layer.manifest.bytes <= 2 * total:
            break
        kept += 1
    return largest_first[kept:]


def compact(shelf: Shelf) -> None:
    """The shared layers, and those of each rank, are merged apart."""
    for rank in sorted({item.rank for item in shelf.items() if item.kind == names.Kind.LAYER}):
        _compact(Shelf(shelf.backend, shelf.keyring, shelf.key_id, [rank]), rank)


def _compact(shelf: Shelf, rank: str) -> None:
    # Looks again after each round: a saver that found the lease taken has left its layer to us.
    for _ in range(_ROUNDS):
        view = shelf.view()
        shelf.remove_damaged(view)
        if not (sources := worth_merging([x for x in view.layers if shelf.keyring.may_rewrite(x.signature)])):
            return
        with shelf.backend.lease(names.fixed(shelf.key_id, view.generation, names.Kind.LEASE, rank)) as granted:
            # The holder may be dead, and the number of layers must stay bounded all the same.
            if not granted and len(view.layers) <= 8 * MAX_LAYERS:
                return
            try:
                _replace(shelf, sources, view.generation, rank)
            except CacheError as error:
                if not isinstance(error, VanishedError) and error.reason != Trouble.LAYER_DAMAGED:
                    raise


def _replace(shelf: Shelf, sources: list[Layer], generation: int, rank: str) -> None:
    """The output holds every unit of its sources, so it rests on no layer that another compactor might delete."""
    shelf.add_verified(generation, _merged(shelf, sources, generation), rank)
    for layer in sources:
        shelf.backend.delete(layer.name)


def _merged(shelf: Shelf, sources: list[Layer], generation: int) -> Iterator[bytes]:
    plan = merge.by_layer(sources, merge.winners(sources))
    units = [unit for _, chosen in plan for unit in chosen]
    starts = list(accumulate((unit.size for unit in units), initial=0))
    if starts[-1] > format.MAX_BYTES or sum(len(unit.entries) for unit in units) > format.MAX_FILES:
        raise CacheError(Trouble.TOO_LARGE, f"the layers of key {shelf.key_id} together exceed the limits of one")
    writer = LayerWriter(Key(sources[0].manifest.factors), generation, shelf.keyring)
    space = SpaceWatch.of_store(shelf.backend, starts[-1])
    yield writer.header()
    for frame in on_all_cpus(compress, _refilled_frames(shelf, plan)):
        space.before_writing(frame.size, len(frame.data))
        yield writer.frame(frame)
    moved = (structs.replace(unit, start=start) for unit, start in zip(units, starts, strict=False))
    yield writer.footer(moved, merge.folders(sources))


def _refilled_frames(shelf: Shelf, plan: list[tuple[Layer, list[StoredUnit]]]) -> Iterator[bytearray]:
    buffer = bytearray()
    for layer, units in plan:
        wanted = dict(layer.pieces(units))
        with shelf.suspecting(layer):
            # Also frames that we take nothing from: what goes is read whole.
            for number, raw in enumerate(layer.contents()):
                for piece in wanted.get(number, ()):
                    if buffer and len(buffer) + piece.size > format.PIECE_SIZE:
                        yield buffer
                        buffer = bytearray()
                    buffer += raw[piece.frame_offset : piece.frame_offset + piece.size]
    if buffer:
        yield buffer
