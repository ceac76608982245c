"""What a store asks of the place that holds it: no more than a bucket can do."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from msgspec import Struct

from compilecache.protocol.outcomes import CacheError, ErrorReason


class Blob(Struct, frozen=True):
    name: str
    size: int
    mtime: float  # By the store's clock.


class VanishedError(CacheError):
    """Something that was listed is gone: a compactor or retention got there first."""

    def __init__(self, name: str) -> None:
        super().__init__(ErrorReason.STORE_UNAVAILABLE, f"{name} was removed from the store while it was being read")


class TransientError(CacheError):
    """The same request may well work in a moment."""


class Backend(Protocol):
    """The place that holds a store. Names are paths with "/" between their parts. Every failure is a CacheError."""

    location: str

    def blobs(self, folder: str) -> list[Blob]:
        """Lists everything below a folder, which need not exist."""

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Reads a range. A negative offset counts from the end. Returns less only at the end of the blob."""

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        """Writes under a name never used before, where the blob appears only once it is complete."""

    def mark(self, name: str) -> None:
        """Makes an empty blob, unless there is one."""

    def delete(self, name: str) -> None:
        """Deletes a blob. It is no error if there is none."""

    def note_use(self, name: str) -> None:
        """Records that a pod which may not write has used a layer. Only a server of our own can."""
        return

    def free_bytes(self, name: str = "") -> int | None:
        """Returns the space for a blob that is named like this, or None if there is no telling."""
        return None

    def spare_bytes(self) -> int | None:
        """As `free_bytes`, without the room that it would make by dropping keys."""
        return self.free_bytes()

    def unknown_settings(self) -> list[str]:
        """Returns the names of the settings that it was given and cannot use."""
        return []

    def is_fuse_mount(self) -> bool:
        """Whether it is on FUSE.

        Then a new blob may be only on this node, and listings may be old and cost a request per name.
        """
        return False

    def without_retries(self) -> "Backend":
        """Returns the same backend, for requests that are not worth a wait."""
        return self

    def commit(self) -> None:
        """Makes the changes visible, in a place that shows none until they are complete."""
        return

    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Yields False if another process seems to hold it. It saves work, and correctness never rests on it."""
        return nullcontext(False)


def byte_range(offset: int, size: int, total: int) -> tuple[int, int]:
    """Returns the start and the end of what `Backend.read` gives from a blob of `total` bytes."""
    start = min(offset, total) if offset >= 0 else max(0, total + offset)
    return start, min(start + size, total)
