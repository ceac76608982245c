"""A real folder store, whose files get their times from the virtual clock."""

import os

from compilecache.store.backends.folder import FolderBackend


class VirtualStore(FolderBackend):
    def __init__(self, path, clock):
        super().__init__(str(path))
        self._clock = clock
        self._last_write = 0.0

    def put(self, name, chunks):
        super().put(name, chunks)
        self._stamp(name)

    def mark(self, name):
        super().mark(name)
        self._stamp(name)

    def _stamp(self, name):
        self._last_write = max(self._clock.now(), self._last_write + 0.001)  # No two at the same moment.
        os.utime(f"{self.location}/{name}", (self._last_write, self._last_write))
