"""Retries any backend's transient faults: a throttled bucket, a new node's identity service, a mount's I/O error."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from itertools import chain
from typing import TypeVar

from compilecache.store.backends.interface import Backend, Blob, TransientError
from compilecache.support.clock import Clock

T = TypeVar("T")

LONGEST_OUTAGE = 20.0
REPLAYED_SIZE = 8 << 20  # A larger blob is not kept, and so cannot be sent again.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Retries:
    """A budget of time for retries, which all requests share. Past it, each gets a single try until one has worked.

    A try that began within it is always repeated, since one stall can outlast it all.
    """

    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds = seconds
        self._clock = clock
        self._failing_since: float | None = None

    def run(self, request: Callable[[], T]) -> T:
        pause = _FIRST_PAUSE
        while True:
            started = self._clock.monotonic()
            try:
                answer = request()
            except TransientError:
                since = self._failing_since
                since = self._failing_since = started if since is None else since
                if started >= since + self._seconds:
                    raise
                left = max(0, since + self._seconds - self._clock.monotonic())
            else:
                self._failing_since = None
                return answer
            jitter = 0.5 + os.urandom(1)[0] / 510  # So that a crowd of pods does not come back all at once.
            self._clock.sleep(min(pause * jitter, left))
            pause = min(2 * pause, _LONGEST_PAUSE)


class Retrying(Backend):
    def __init__(self, backend: Backend, seconds: float, clock: Clock) -> None:
        self.location = backend.location
        self._backend = backend
        self._retried = Retries(seconds, clock).run

    def blobs(self, folder: str) -> list[Blob]:
        return self._retried(lambda: self._backend.blobs(folder))

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self._retried(lambda: self._backend.read(name, offset, size))

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        rest, first, size = iter(chunks), [], 0
        for chunk in rest:
            first.append(chunk)
            if (size := size + len(chunk)) > REPLAYED_SIZE:
                handed_over = (first.pop(0) for _ in range(len(first)))  # So that each is freed once it is written.
                return self._backend.put(name, chain(handed_over, rest))
        return self._retried(lambda: self._backend.put(name, first))

    def mark(self, name: str) -> None:
        self._retried(lambda: self._backend.mark(name))

    def delete(self, name: str) -> None:
        self._retried(lambda: self._backend.delete(name))

    def note_use(self, name: str) -> None:
        self._backend.note_use(name)

    def free_bytes(self, name: str = "") -> int | None:
        return self._backend.free_bytes(name)

    def spare_bytes(self) -> int | None:
        return self._retried(self._backend.spare_bytes)

    def unknown_settings(self) -> list[str]:
        return self._backend.unknown_settings()

    def is_fuse_mount(self) -> bool:
        return self._backend.is_fuse_mount()

    def without_retries(self) -> Backend:
        return self._backend

    def lease(self, name: str) -> AbstractContextManager[bool]:
        return self._backend.lease(name)
