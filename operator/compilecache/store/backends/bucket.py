"""A store in S3, GCS or Azure Blob Storage, or in anything that speaks their protocols."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from itertools import chain

from obstore.exceptions import AlreadyExistsError, BaseError

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.bucket_access import Access, Client, Timeouts
from compilecache.store.backends.bucket_errors import diagnosis
from compilecache.store.backends.interface import Backend, Blob, VanishedError, byte_range
from compilecache.store.backends.lease import lease_by_creating
from compilecache.store.backends.retry import REPLAYED_SIZE
from compilecache.support.container import thread_count
from compilecache.support.threads import Task

_PART_SIZE = REPLAYED_SIZE
_SMALL = 256 << 10
_TIMEOUT = 240.0
_SIZES_KEPT = 10_000
_EXPECTED = (BaseError, OSError, ValueError, NotImplementedError)


@cache
def _first_user() -> int:
    """Returns the pid of the process that started obstore's threads. A fork has none of them, and would hang."""
    return os.getpid()


class BucketBackend(Backend):
    def __init__(self, access: Access, timeout: float | None, outage: float) -> None:
        self.location = access.url
        self._access = access
        timeout = min(timeout or _TIMEOUT, 3600)
        whole = max(10, timeout / 3)
        self._brief = Timeouts(min(max(1, timeout / 6), 15), whole)
        self._for_uploads = Timeouts(whole, whole)  # No answer to an upload begins before the upload has ended.
        # obstore retries a part itself, since we no longer have its bytes.
        self._for_parts = Timeouts(whole, whole, retry_for=outage)
        self._clients: dict[Timeouts, tuple[dict[str, str], Client]] = {}
        self._latest_settings: dict[str, str] = {}
        self._sizes: dict[str, int] = {}  # From listings. Azure cannot read from the end, and none reads past it.

    def blobs(self, folder: str) -> list[Blob]:
        with self._errors("list", folder):
            listing = self._client().list(folder, chunk_size=1000).collect()
        found = [Blob(item["path"], item["size"], item["last_modified"].timestamp()) for item in listing]
        self._sizes = (self._sizes if len(self._sizes) < _SIZES_KEPT else {}) | {b.name: b.size for b in found}
        return found

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._errors("read", name):
            total = self._sizes.get(name) or self._client().head(name)["size"]
            start, end = byte_range(offset, size, total)
            return self._client().get_range(name, start=start, end=end).to_bytes() if start < end else b""

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        rest, first = iter(chunks), bytearray()
        for chunk in rest:
            first += chunk
            if len(first) > _PART_SIZE:
                return self._put_in_parts(name, chain([bytes(first)], rest))
        with self._errors("write", name):
            client = self._client(self._for_uploads if len(first) > _SMALL else None)
            client.put(name, bytes(first), use_multipart=False)
        return None

    def _put_in_parts(self, name: str, chunks: Iterator[bytes]) -> None:
        failures: list[BaseException] = []

        def pull() -> bytes | None:
            try:  # On a thread of its own: obstore is calling us, and making a chunk may call obstore.
                return Task(lambda: next(chunks, None)).result()
            except BaseException as error:
                failures.append(error)
                raise

        try:
            with self._errors("write", name):
                client = self._client(self._for_parts)
                client.put(name, iter(pull, None), chunk_size=_PART_SIZE, max_concurrency=thread_count() + 1)
        finally:
            if failures:  # An error in making the chunks is not the store's.
                raise failures[0]

    def mark(self, name: str) -> None:
        with self._errors("write", name):
            self._client().put(name, b"")

    def delete(self, name: str) -> None:
        self._sizes.pop(name, None)
        with suppress(VanishedError), self._errors("delete", name):
            self._client().delete(name)

    def unknown_settings(self) -> list[str]:
        return self._access.unknown_settings()

    def lease(self, name: str) -> AbstractContextManager[bool]:
        return lease_by_creating(self, name, self._create)

    def _create(self, name: str) -> bool:
        with self._errors("write", name), suppress(AlreadyExistsError):
            self._client().put(name, b"", mode="create")
            return True
        return False

    def _client(self, timeouts: Timeouts | None = None) -> Client:
        if _first_user() != os.getpid():
            raise CacheError(
                ErrorReason.LOCAL_ERROR,
                "a forked process cannot reach a bucket once its parent has; load and save in the parent, or use spawn",
            )
        timeouts, settings = timeouts or self._brief, self._access.settings()
        self._latest_settings = settings
        if timeouts not in self._clients or self._clients[timeouts][0] != settings:
            self._clients[timeouts] = settings, self._access.client(settings, timeouts)
        return self._clients[timeouts][1]

    @contextmanager
    def _errors(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Rust's panics are no Exception, and would pass every guard of ours.
            if not isinstance(error, _EXPECTED) and type(error).__name__ != "PanicException":
                raise
            if isinstance(error, FileNotFoundError) and action in ("read", "delete"):
                raise VanishedError(name) from error
            settings = self._access.inherited() | self._latest_settings
            # Without the cause, which a traceback would print.
            raise diagnosis(action, f"{self.location}/{name}", str(error), settings) from None
