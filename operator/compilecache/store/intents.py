"""Keeps a crowd of cold savers from each writing its own copy.

A saver leaves a marker before it uploads, and sees who came before it. Like the lease, that only saves work: where
listings are old, or a saver dies, more copies are written.
"""

from contextlib import suppress

from msgspec import Struct

from compilecache.protocol.outcomes import CacheError
from compilecache.store import names
from compilecache.store.key_folder import KeyFolder, View
from compilecache.store.names import Item, Kind, Part

HONOURED_FOR = 120.0  # Seconds. After that, its saver may be dead.
_RELIED_ON_FOR = 15.0  # Seconds. A last save relies only on intents as recent as this.
_CONTENT_DIGITS, _TIME_DIGITS = 16, 12


class QueuePosition(Struct, frozen=True):
    has_new_layers: bool = False  # Since the saver's view, so the store may have its files by now.
    ahead: int = 0
    ahead_with_the_same: int = 0


class Intent:
    def __init__(self, key_folder: KeyFolder, view: View, part: Part, content: str, now: float) -> None:
        """`content` is equal for savers of the same units.

        `now` orders intents that have the same time in the store.
        """
        self._key_folder = key_folder
        self._part = part
        self._seen = set(view.named(Kind.LAYER))
        self._content = content[:_CONTENT_DIGITS]
        # The layer gets the same token, which ends the intent even where it cannot be deleted.
        self.token = names.new_token()
        label = f"{self._content}{int(now * 1000):0{_TIME_DIGITS}x}"
        self._name = names.unique(key_folder.key_id, view.generation, Kind.INTENT, part, label, self.token)
        self._is_marked = False

    def announce(self) -> None:
        with suppress(CacheError):  # Writing the layer names whatever is wrong.
            self._key_folder.backend.mark(self._name)
            self._is_marked = True

    def withdraw(self) -> None:
        """Deletes the marker. A CacheError from here shows that the store allows no deletes."""
        if self._is_marked:
            self._is_marked = False
            self._key_folder.backend.delete(self._name)

    def queue(self, waited: float) -> QueuePosition:
        items = [item for item in self._key_folder.items() if item.part == self._part]
        layers = [item for item in items if item.kind == Kind.LAYER]
        has_new_layers = any(layer.name not in self._seen for layer in layers)
        if not (own := next((item for item in items if item.name == self._name), None)):
            return QueuePosition(has_new_layers)
        done = {layer.label for layer in layers}
        ahead = [
            item
            for item in items
            if (item.kind, item.generation) == (Kind.INTENT, own.generation)
            and _place(item) < _place(own)
            and own.blob.mtime + waited - item.blob.mtime < HONOURED_FOR
            and item.label[_CONTENT_DIGITS + _TIME_DIGITS :] not in done
        ]
        recent = (item for item in ahead if own.blob.mtime - item.blob.mtime < _RELIED_ON_FOR)
        return QueuePosition(has_new_layers, len(ahead), sum(item.label.startswith(self._content) for item in recent))


def _place(intent: Item) -> tuple[float, str]:
    return intent.blob.mtime, intent.label[_CONTENT_DIGITS:]
