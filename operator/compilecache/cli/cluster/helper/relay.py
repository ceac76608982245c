"""A store at the other end of two pipes. Requests take turns, and each gets one answer."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from compilecache.engine.cache import failure
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import Backend, Blob, VanishedError
from compilecache.support.disk import write_all

_METHODS = ("blobs", "read", "put", "mark", "delete", "free_bytes", "spare_bytes")
_MORE, _END, _ABORT = b"m", b"e", b"a"  # The first byte of each message that follows a put.
_LARGEST_MESSAGE = 1 << 30


class _Answer(Struct):
    value: Any = None
    reason: ErrorReason | None = None  # Then `value` is the message.
    has_vanished: bool = False


class Pipes:
    """Messages over two streams of bytes, each after its length. `read` returns what has come, and b"" at the end."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], object]) -> None:
        self._read, self._write = read, write
        self._unread = bytearray()

    @classmethod
    def over(cls, incoming: int, outgoing: int) -> "Pipes":
        return cls(partial(os.read, incoming, 1 << 20), partial(write_all, outgoing))

    def send(self, message: bytes) -> None:
        self._write(len(message).to_bytes(4) + message)

    def receive(self) -> bytes:
        if (size := int.from_bytes(self._take(4))) > _LARGEST_MESSAGE:
            raise EOFError
        return self._take(size)

    def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not (more := self._read()):
                raise EOFError
            self._unread += more
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


class RelayedBackend(Backend):
    def __init__(self, location: str, pipes: Pipes) -> None:
        self.location = location
        self._pipes = pipes
        self._lock = threading.Lock()

    def blobs(self, folder: str) -> list[Blob]:
        return msgspec.convert(self._ask("blobs", folder), list[Blob])

    def read(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self._ask("read", name, offset, size))

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        self._ask("put", name, chunks=chunks)

    def mark(self, name: str) -> None:
        self._ask("mark", name)

    def delete(self, name: str) -> None:
        self._ask("delete", name)

    def free_bytes(self, name: str = "") -> int | None:
        free: int | None = self._ask("free_bytes", name)
        return free

    def spare_bytes(self) -> int | None:
        spare: int | None = self._ask("spare_bytes")
        return spare

    def _ask(self, method: str, *arguments: object, chunks: Iterable[bytes] | None = None) -> Any:
        with self._lock:
            self._send(msgspec.msgpack.encode([method, *arguments]))
            if chunks is not None:
                self._stream(chunks)
            answer = self._answer()
        if answer.has_vanished:
            raise VanishedError(str(arguments[0]))
        if answer.reason:
            raise CacheError(answer.reason, str(answer.value))
        return answer.value

    def _stream(self, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                self._send(_MORE + chunk)
        except Exception:  # The source's failure, which the other end must not take for the blob's end.
            self._send(_ABORT)
            self._answer()
            raise
        self._send(_END)

    def _send(self, message: bytes) -> None:
        try:
            self._pipes.send(message)
        except (OSError, CacheError):
            raise self._lost() from None

    def _answer(self) -> _Answer:
        try:
            return msgspec.msgpack.decode(self._pipes.receive(), type=_Answer)
        except (OSError, CacheError, EOFError, ValueError):
            raise self._lost() from None

    def _lost(self) -> CacheError:
        return CacheError(ErrorReason.STORE_UNAVAILABLE, f"the connection to the pod for {self.location} broke")


def serve(backend: Backend, pipes: Pipes) -> None:
    """Answers requests until the other end closes. A blob that breaks off is discarded."""
    calls = {method: getattr(backend, method) for method in _METHODS}
    with suppress(EOFError, OSError):
        while True:
            method, *arguments = msgspec.msgpack.decode(pipes.receive())
            chunks = _chunks(pipes) if method == "put" else None
            try:
                call = calls[method]
                answer = _Answer(call(*arguments, chunks) if chunks else call(*arguments))
            except Exception as error:
                result = failure(error)
                answer = _Answer(result.message, ErrorReason(result.reason), isinstance(error, VanishedError))
            with suppress(CacheError):
                for _ in chunks or ():  # What a failed put has left unread.
                    pass
            pipes.send(msgspec.msgpack.encode(answer))


def _chunks(pipes: Pipes) -> Iterator[bytes]:
    while (message := pipes.receive())[:1] == _MORE:
        yield message[1:]
    if message != _END:
        raise CacheError(ErrorReason.LOCAL_ERROR, "the sender gave up")
