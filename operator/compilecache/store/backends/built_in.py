"""A store on the chart's own server, as a pod reaches it: builtin://NAMESPACE/FOLDER."""

import http.client
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from ssl import SSLCertVerificationError, SSLContext
from urllib.parse import quote

import msgspec

from compilecache.api import names
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.protocol.pod_config import STORES_PATH, OperatorContact
from compilecache.store.backends.interface import Backend, Blob, TransientError, VanishedError
from compilecache.store.backends.lease import lease_by_creating
from compilecache.support import tls
from compilecache.support.text import printable, read_text

# Outside a pod, ?pod=FOLDER names a folder that holds a pod's token and, as "operator", its contact.
_ADDRESS = re.compile(
    r"builtin://(?P<store>[-a-z0-9]+/\w[-\w.+]*)(?P<inner>(/\w[-\w.]*)?)/?(\?pod=(?P<pod>.+))?", re.ASCII
)
_TIME_TO_CONNECT, _TIME_FOR_A_HANDSHAKE, _TIME_TO_ANSWER, _TIME_FOR_AN_UPLOAD = 3.0, 8.0, 15.0, 120.0
_REUSED_WITHIN = 2.0  # Well before the server closes an idle connection.
_READS_AT_ONCE = 2  # Each connection costs the server memory.
_REASONS = {
    HTTPStatus.UNAUTHORIZED: ErrorReason.ACCESS_DENIED,
    HTTPStatus.FORBIDDEN: ErrorReason.ACCESS_DENIED,
    HTTPStatus.GONE: ErrorReason.CACHE_NOT_FOUND,
    HTTPStatus.METHOD_NOT_ALLOWED: ErrorReason.STORE_UNWRITABLE,
    HTTPStatus.INSUFFICIENT_STORAGE: ErrorReason.STORE_FULL,
    HTTPStatus.BAD_REQUEST: ErrorReason.STORE_UNAVAILABLE,
}


class BuiltInBackend(Backend):
    def __init__(self, address: str) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            raise ValueError(f"{address!r} is not like builtin://NAMESPACE/FOLDER")
        self.location = address.partition("?")[0]
        self._path = f"{STORES_PATH}/{match['store']}"
        self._inner = match["inner"][1:] + "/" if match["inner"] else ""  # A store within the store, as doctor's.
        self._pod = match["pod"] or names.POD_MOUNT
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._reads = threading.BoundedSemaphore(_READS_AT_ONCE)

    def blobs(self, folder: str) -> list[Blob]:
        found = msgspec.json.Decoder(Blob).decode_lines(self._request("list", "GET", folder, "list")[1])
        found.sort(key=lambda blob: blob.name)
        return [Blob(blob.name.removeprefix(self._inner), blob.size, blob.mtime) for blob in found]

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._reads:
            return self._request("read", "GET", name, query=f"?offset={offset}&size={size}")[1]

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        """Streams the blob. The server discards a body that breaks off."""
        with self._connection("write", name, _TIME_FOR_AN_UPLOAD) as connection:
            with self._errors("write", name):
                connection.request("PUT", self._url(name), headers=self._headers() | {"Transfer-Encoding": "chunked"})
            # Outside the guard, since an error in making the chunks is not the store's.
            for chunk in filter(None, chunks):
                if not _sent(connection, b"%x\r\n" % len(chunk), chunk, b"\r\n"):
                    break
            else:
                _sent(connection, b"0\r\n\r\n")
            self._answer(connection, "write", name)

    def mark(self, name: str) -> None:
        self._create(name)

    def delete(self, name: str) -> None:
        self._request("delete", "DELETE", name)

    def note_use(self, name: str) -> None:
        self._request("use", "POST", name, "use")

    def free_bytes(self, name: str = "") -> int | None:
        """Returns how much the server can make room for, by dropping other keys."""
        with suppress(CacheError):
            return int(self._request("measure", "GET", name, "room")[1])
        return None

    def spare_bytes(self) -> int | None:
        return int(self._request("measure", "GET", "", "spare")[1])

    def lease(self, name: str) -> AbstractContextManager[bool]:
        return lease_by_creating(self, name, self._create)

    def _create(self, name: str) -> bool:
        return self._request("write", "PUT", name)[0] == HTTPStatus.CREATED

    def _request(self, action: str, method: str, name: str, part: str = "blobs", query: str = "") -> tuple[int, bytes]:
        with self._connection(action, name, _TIME_TO_ANSWER) as connection:
            with self._errors(action, name):
                connection.request(method, self._url(name, part) + query, headers=self._headers())
            return self._answer(connection, action, name)

    def _answer(self, connection: http.client.HTTPConnection, action: str, name: str) -> tuple[int, bytes]:
        with self._errors(action, name), connection.getresponse() as response:
            status, body = response.status, response.read()
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return status, body
        if status == HTTPStatus.NOT_FOUND and action == "read":
            raise VanishedError(name)
        message = f"cannot {action} {self.location}/{name}: {printable(body.decode(errors='replace'), 300)}"
        reason = next((reason for code, reason in _REASONS.items() if code == status), None)
        raise CacheError(reason, message) if reason else TransientError(ErrorReason.STORE_UNAVAILABLE, message)

    def _url(self, name: str, part: str = "blobs") -> str:
        return f"{self._path}/{part}/{quote(self._inner + name)}" if name else f"{self._path}/{part}"

    def _headers(self) -> dict[str, str]:
        return tls.bearer(f"{self._pod}/token")

    @cached_property
    def _server(self) -> tuple[OperatorContact, SSLContext]:
        written = read_text(f"{self._pod}/operator") or os.environ.get(names.OPERATOR_VARIABLE)
        if not written or not (contact := msgspec.json.decode(written, type=OperatorContact)).store_ca:
            cause = "it can be reached only from the containers that are injected while the chart has store.enabled"
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, f"{self.location}: {cause}")
        return contact, tls.trusting(contact.store_ca)

    @contextmanager
    def _connection(self, action: str, name: str, timeout: float) -> Iterator[http.client.HTTPConnection]:
        with self._errors(action, name):
            connection = self._reusable() or self._connect()
        try:
            connection.sock.settimeout(timeout)
            yield connection
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            self._idle.append((connection, time.monotonic()))

    def _reusable(self) -> http.client.HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, idle_since = self._idle.pop()
                if time.monotonic() - idle_since < _REUSED_WITHIN:
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPConnection:
        contact, trust = self._server
        timeouts = _TIME_TO_CONNECT, _TIME_FOR_A_HANDSHAKE
        return tls.connect(contact.store_host, contact.store_address, contact.store_port, trust, timeouts)

    @contextmanager
    def _errors(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            kind = CacheError if isinstance(error, SSLCertVerificationError) else TransientError
            raise kind(ErrorReason.STORE_UNAVAILABLE, f"cannot {action} {self.location}/{name}: {error}") from error


def _sent(connection: http.client.HTTPConnection, *pieces: bytes) -> bool:
    """Sends the pieces, and returns whether that worked. If not, the server's answer may say why."""
    try:
        for piece in pieces:
            connection.sock.sendall(piece)
    except OSError:
        connection.sock.settimeout(_TIME_TO_CONNECT)
        return False
    return True
