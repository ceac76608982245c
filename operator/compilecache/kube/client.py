"""Requests to the API server, as raw JSON. The `kubernetes` package's models drop unknown fields, and are large."""

from collections.abc import AsyncIterator
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from compilecache.support.objects import Object

T = TypeVar("T")
Query = dict[str, str]

TIMEOUT = 15
_WATCH_LASTS = 45  # With the timeout, a watch whose connection has died is replaced within a minute.
_PAGE_SIZE = 500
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

    def stream(self, path: str, query: Query, timeout: float | None) -> AsyncIterator[bytes]:
        """Yields the lines of an answer as they come."""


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

    async def patch(self, path: str, change: Object) -> None:
        await self._call("PATCH", path, Raw, change)

    async def delete(self, path: str, query: Query | None = None) -> None:
        """Deletes an object. It is no error if there is none."""
        try:
            await self._call("DELETE", path, Raw, query=query)
        except ApiError as error:
            if error.status != 404:
                raise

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
        """Yields changes for a while. Fails with 410 if the version is too old."""
        query = {"watch": "true", "resourceVersion": version, "labelSelector": labels}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_LASTS)}
        async for line in self._transport.stream(path, query, _WATCH_LASTS + TIMEOUT):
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
