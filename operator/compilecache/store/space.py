"""Stops a transfer before it fills a disk that others need."""

from collections.abc import Callable, Iterable

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import Backend
from compilecache.store.layer.writer import Compressed
from compilecache.support.quantities import format_size

_HEADROOM = 1.1
_CHECK_EVERY = 32 << 20


class SpaceWatch:
    def __init__(self, place: str, free_bytes: Callable[[], int | None], total: int, reason: ErrorReason) -> None:
        self._place = place
        self._free_bytes = free_bytes
        self._total = total
        self._reason = reason
        self._done = self._written = self._next_check = 0
        self._measured = 0  # The stored size, if a trial has shown it.

    @classmethod
    def of_store(cls, backend: Backend, total: int, name: str = "") -> "SpaceWatch":
        """`name` is like that of the layer to come."""
        return cls(backend.location, lambda: backend.free_bytes(name), total, ErrorReason.STORE_FULL)

    def check_ahead(self, trial: Callable[[], Iterable[Compressed]]) -> None:
        """Checks that a layer will fit. Where that is in doubt, it measures the frames of a `trial` of it.

        An estimate will not do, since the built-in store drops other keys while the layer comes in.
        """
        free = self._free_bytes()
        if free is not None and free < self._total * _HEADROOM:
            self._measured = sum(len(frame.data) for frame in trial())
            self.require(self._measured)
        self._next_check = _CHECK_EVERY

    def before_writing(self, size: int, stored_size: int) -> None:
        """Checks now and then that the rest will fit.

        `size` bytes of the total are about to be written as `stored_size`.
        """
        remaining = self._total - self._done
        self._done += size
        self._written += stored_size
        if self._done >= self._next_check:
            self._next_check = self._done + _CHECK_EVERY
            estimate = remaining * self._written / max(self._done, 1)
            self.require(self._measured - self._written if self._measured else estimate)

    def require(self, size: float) -> None:
        free = self._free_bytes()
        if free is not None and free < size * _HEADROOM:
            needed = format_size(size * _HEADROOM)
            raise CacheError(self._reason, f"{self._place} has {format_size(free)} free, and {needed} is needed")
