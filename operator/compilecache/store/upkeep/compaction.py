"""Merges a key's layers, so that a load opens few of them and the store holds about one copy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from msgspec import structs

from compilecache.frameworks.redaction import Redactor
from compilecache.frameworks.rules import Rules
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import merge, names, shedding
from compilecache.store.backends.interface import VanishedError
from compilecache.store.key_folder import KeyFolder, View
from compilecache.store.layer import format
from compilecache.store.layer.format import StoredUnit
from compilecache.store.layer.reader import Layer
from compilecache.store.layer.writer import Compressed, LayerWriter, compress
from compilecache.store.names import Item, Kind, Part
from compilecache.store.space import SpaceWatch
from compilecache.support.threads import on_all_cpus

MAX_LAYERS = 8
_MAX_WASTE = 0.2  # The share of stored bytes that no reader would pick.
_PASSES = 10


def may_need_compaction(items: list[Item]) -> bool:
    """Guesses from a listing alone. Small layers beside one large one are the usual case, and need no index read."""
    return any(
        len(sizes) > MAX_LAYERS or sum(sizes) - max(sizes) > _MAX_WASTE / 2 * sum(sizes)
        for sizes in _layer_sizes(items)
    )


def is_crowded(items: list[Item]) -> bool:
    """Whether savers have left the key in a state that should not wait for the next one."""
    return any(len(sizes) > 2 * MAX_LAYERS for sizes in _layer_sizes(items)) or bool(names.merges(items))


def _layer_sizes(items: list[Item]) -> Iterable[list[int]]:
    """Returns the sizes of each part's layers."""
    by_part = defaultdict(list)
    for layer in names.unmerged_layers(items):
        by_part[layer.part].append(layer.blob.size)
    return by_part.values()


def worth_merging(layers: list[Layer]) -> list[Layer]:
    if len(layers) < 2:
        return []
    total = sum(layer.manifest.bytes for layer in layers)
    wanted = shedding.current_units(layers, shedding.STORED_FOR).values()
    if total - sum(unit.size for unit in wanted) > _MAX_WASTE * total:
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


def compact(key_folder: KeyFolder, *, thorough: bool = False) -> None:
    """Merges the layers of each part.

    Unless it is `thorough`, it reads no index where the listing shows no need.
    """
    for part in sorted({item.part for item in key_folder.items() if item.kind == Kind.LAYER}):
        own = KeyFolder(key_folder.backend, key_folder.keyring, key_folder.key_id, [part])
        # Looks again after each pass: a saver that found the lease taken has left its layer to us.
        for _ in range(_PASSES):
            items = own.items()
            if not (thorough or may_need_compaction(items)):
                break
            lease = names.fixed(key_folder.key_id, names.newest_generation(items), Kind.LEASE, part)
            with key_folder.backend.lease(lease) as granted:  # Retention removes a dead holder's.
                is_done = not (granted and _merge_once(own, part))
            if is_done and (not granted or _layers(own.items()) == _layers(items)):
                break


def _layers(items: list[Item]) -> set[str]:
    return {item.name for item in items if item.kind == Kind.LAYER}


def _merge_once(key_folder: KeyFolder, part: Part) -> bool:
    """Runs one pass of compaction, and returns whether there was anything to merge."""
    view = key_folder.view()
    everyone, is_intact = list(view.layers), not key_folder.remove_damaged(view) and not view.failures
    view = _narrowed(
        key_folder, view, everyone, [x for x in view.layers if key_folder.keyring.may_rewrite(x.signature)]
    )
    # The cap is for all layers together. And all of a job's ranks must keep their graphs, or none.
    is_capped = is_intact and view.layers == everyone and _is_past_the_cap(view.layers)
    if not (sources := view.layers if is_capped else worth_merging(view.layers)):
        return False
    try:
        _replace(key_folder, _narrowed(key_folder, view, view.layers, sources), part, is_capped)
    except CacheError as error:
        if not isinstance(error, VanishedError) and error.reason != ErrorReason.LAYER_DAMAGED:
            raise
    return True


def _is_past_the_cap(layers: list[Layer]) -> bool:
    if not layers or layers[0].manifest.key.in_group:
        return False
    return 0 < _size_cap(layers) < sum(unit.size for unit in shedding.current_units(layers).values())


def _size_cap(layers: list[Layer]) -> int:
    """Returns the largest cap of the layers' savers.

    By our own, one pod with a small cap would take from all others.
    """
    return max(layer.manifest.size_cap for layer in layers)


def _narrowed(key_folder: KeyFolder, view: View, opened: list[Layer], wanted: list[Layer]) -> View:
    """Returns a view of the wanted layers alone.

    They are opened anew, since they have lost the units that others win.
    """
    if len(wanted) == len(opened):
        return view
    for layer in opened:
        layer.units = []  # Before they are read again.
    return key_folder.view_of(sorted(layer.name for layer in wanted), view.generation)


def _replace(key_folder: KeyFolder, sources: View, part: Part, is_capped: bool) -> None:
    """Writes one layer in place of the sources. It holds all that stays of them, so it needs no other layer."""
    if not sources.layers:
        return
    replacement = key_folder.add_verified(sources.generation, _merged(key_folder, sources, is_capped), part)
    # On FUSE the new layer may not have left this node yet, and other nodes may still list only its sources.
    stays = key_folder.backend.is_fuse_mount()
    for layer in sources.layers:
        try:
            if not stays:
                key_folder.backend.delete(layer.name)
                continue
        except CacheError as error:  # Unmarked, it would be merged again after every save.
            if error.reason != ErrorReason.STORE_UNWRITABLE:
                raise
        key_folder.backend.mark(names.merged(layer.name, replacement))


def _merged(key_folder: KeyFolder, view: View, is_capped: bool) -> Iterator[bytes]:
    """Yields the bytes of the merged layer."""
    sources, generation = view.layers, view.generation
    if is_capped:
        kept = shedding.within_the_cap(shedding.current_units(sources), _size_cap(sources))
    else:
        kept = shedding.current_units(sources, shedding.STORED_FOR)
    plan = merge.by_layer(sources, kept)
    units = [unit for _, chosen in plan for unit in chosen]
    starts = list(accumulate((unit.size for unit in units), initial=0))
    if starts[-1] > format.MAX_BYTES or sum(len(unit.entries) for unit in units) > format.MAX_FILES:
        raise CacheError(
            ErrorReason.TOO_LARGE, f"the layers of key {key_folder.key_id} together exceed the limits of one"
        )
    writer = LayerWriter(sources[0].manifest.key, generation, key_folder.keyring, _size_cap(sources))

    def frames() -> Iterator[Compressed]:
        return on_all_cpus(compress, _refilled_frames(key_folder, plan))

    space = SpaceWatch.of_store(key_folder.backend, starts[-1], sources[0].name)
    space.check_ahead(frames)
    yield writer.header()
    for frame in frames():
        space.before_writing(frame.size, len(frame.data))
        yield writer.frame(frame)
    moved = (structs.replace(unit, start=start) for unit, start in zip(units, starts, strict=False))
    yield writer.footer(moved, merge.folders(sources))


def _refilled_frames(key_folder: KeyFolder, plan: list[tuple[Layer, list[StoredUnit]]]) -> Iterator[bytearray]:
    buffer, rules, redactor = bytearray(), Rules(), Redactor()
    for layer, units in plan:
        wanted = dict(layer.pieces(units))
        # Earlier releases stored variables' values.
        to_redact = {entry.path for unit in units if rules.of(unit).may_hold_variables for entry in unit.entries}
        with key_folder.marking_damage(layer):
            # Also the frames that we take nothing from: a layer is deleted only after it has been read whole.
            for number, raw in enumerate(layer.contents()):
                for piece in wanted.get(number, ()):
                    if buffer and len(buffer) + piece.size > format.PIECE_SIZE:
                        yield buffer
                        buffer = bytearray()
                    content = raw[piece.frame_offset : piece.frame_offset + piece.size]
                    if piece.entry.path in to_redact:
                        redactor.redact(piece.entry, piece.file_offset, content)
                    buffer += content
    if buffer:
        yield buffer
