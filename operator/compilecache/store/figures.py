"""What the status tells of a store."""

from compilecache.protocol.outcomes import RECENT_KEYS, KeyFigures, StoreFigures
from compilecache.store import names, notes
from compilecache.store.backends.interface import Backend
from compilecache.store.names import Item, Kind


def figures_of(backend: Backend, everything: list[Item]) -> StoreFigures:
    """Sums up a listing of the whole store, and reads the notes of its recent keys."""

    def last_use(key_id: str) -> float:
        return names.last_use(layers[key_id] + [item for item in items[key_id] if item.kind == Kind.USED])

    items = names.by_key(everything)
    layers = {key_id: found for key_id, own in items.items() if (found := names.unmerged_layers(own))}
    recent = (
        KeyFigures(key_id, names.total_size(layers[key_id]), last_use(key_id), notes.read(backend, items[key_id]))
        for key_id in sorted(layers, key=last_use, reverse=True)[:RECENT_KEYS]
    )
    last_save = max(map(names.last_use, layers.values()), default=None)
    return StoreFigures(len(layers), sum(map(names.total_size, layers.values())), last_save, tuple(recent))
