"""The API server, over aiohttp. The official client's models drop unknown fields, and are slow to load and to fill."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

import aiohttp
import msgspec
from msgspec import Raw, Struct, field
from yarl import URL

from compilecache.support.objects import Object
from compilecache.support.text import read_text
from compilecache.support.tls import bearer, trusting

T = TypeVar("T")
Query = dict[str, str]

_TIMEOUT, _WATCH_LASTS = 15, 300
_PAGE_SIZE = 500
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class _Cause(Struct):
    reason: str = ""


class _Details(Struct):
    causes: list[_Cause] = []


class _Failure(Struct):
    code: int = 0
    message: str = ""
    details: _Details = field(default_factory=_Details)


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    token: str = field(default="", name="continue")


class Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None

    def read(self, kind: type[T]) -> list[T]:
        return [msgspec.json.decode(item, type=kind) for item in self.items or ()]


class Change(Struct):
    type: str
    object: Raw


class ApiError(Exception):
    def __init__(self, status: int, message: str, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.status = status  # Zero if no answer came from the API server.
        self.causes = causes

    @classmethod
    def of(cls, answer: bytes | Raw) -> "ApiError":
        failure = msgspec.json.decode(answer, type=_Failure)
        return cls(failure.code, failure.message, tuple(cause.reason for cause in failure.details.causes))


class Transport(Protocol):
    """How requests reach the API server. Both methods raise ApiError."""

    async def request(self, method: str, path: str, query: Query, body: Any, accept: str) -> bytes: ...

    def stream(self, path: str, query: Query) -> AsyncIterator[bytes]: ...


class Kube:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def get(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self._call("GET", path, kind)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def create(self, path: str, body: object, kind: type[T], query: Query | None = None) -> T:
        return await self._call("POST", path, kind, body, query)

    async def replace(self, path: str, body: object) -> Object:
        """Replaces an object. Fails with 409 if it has changed since the body's resourceVersion."""
        return await self._call("PUT", path, Object, body)

    async def pages(
        self, path: str, *, labels: str = "", fields: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Page]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = await self._call("GET", path, Page, query=query, accept=_METADATA_ONLY if metadata_only else "")
            yield page
            if not page.metadata.token:
                return
            query["continue"] = page.metadata.token

    async def watch(self, path: str, version: str, labels: str) -> AsyncIterator[Change]:
        """Yields changes for some minutes. Fails with 410 if the version is too old."""
        query = {"watch": "true", "resourceVersion": version, "labelSelector": labels}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_LASTS)}
        async for line in self._transport.stream(path, query):
            change = msgspec.json.decode(line, type=Change)
            if change.type == "ERROR":
                raise ApiError.of(change.object)
            yield change

    async def _call(
        self, method: str, path: str, kind: type[T], body: object = None, query: Query | None = None, accept: str = ""
    ) -> T:
        answer = await self._transport.request(method, path, query or {}, msgspec.to_builtins(body), accept)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:  # Such as a page from a proxy.
            raise ApiError(0, f"{method} {path}: the answer cannot be read: {error}") from None


class HttpTransport:
    def __init__(self, session: aiohttp.ClientSession, token_file: str) -> None:
        self._session = session
        self._token_file = token_file

    async def request(self, method: str, path: str, query: Query, body: Any, accept: str) -> bytes:
        try:
            async with await self._send(method, path, query, body, accept, _TIMEOUT) as response:
                return await response.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(0, f"{method} {path}: {str(error) or type(error).__name__}") from error

    async def stream(self, path: str, query: Query) -> AsyncIterator[bytes]:
        try:
            async with await self._send("GET", path, query, None, "", _WATCH_LASTS + _TIMEOUT) as response:
                rest = b""  # aiohttp's own lines have a size limit, which one large pod can exceed.
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(0, f"watch {path}: {str(error) or type(error).__name__}") from error

    async def _send(
        self, method: str, path: str, query: Query, body: Any, accept: str, timeout: float
    ) -> aiohttp.ClientResponse:
        headers = bearer(self._token_file) | {"Accept": accept or "application/json"}
        response = await self._session.request(
            method, path, params=query, json=body, headers=headers, timeout=aiohttp.ClientTimeout(timeout)
        )
        if response.status >= 300:
            answer = await response.read()
            with suppress(msgspec.DecodeError):
                if (error := ApiError.of(answer)).status:
                    raise error
            # It may be a proxy's, whose 404 does not show that an object is missing.
            raise ApiError(0, f"{method} {path}: {response.status} {response.reason}")
        return response


@asynccontextmanager
async def in_this_cluster() -> AsyncIterator[Kube]:
    if not read_text(token_file := f"{_ACCOUNT}/token"):
        raise ValueError(f"the pod has no service account: {token_file} is missing or empty")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    server = URL.build(scheme="https", host=host, port=port)
    # No limit, since each named namespace takes five watches.
    connector = aiohttp.TCPConnector(ssl=trusting((_ACCOUNT / "ca.crt").read_text()), limit=0)
    async with aiohttp.ClientSession(server, connector=connector, trust_env=True) as session:
        yield Kube(HttpTransport(session, token_file))
