"""What kopf takes for an aiohttp session. It sends kopf's requests through our client, and can only read.

So kopf shares our token, our trust and our timeouts. It also meets no error, on which it would spin or stop watching.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any, Self

import msgspec
from yarl import URL

from compilecache.api import names
from compilecache.kube.client import ApiError, Kube
from compilecache.kube.informer import NEEDS_A_LISTING, Backoff
from compilecache.support.objects import Object, listed, named

log = logging.getLogger(__name__)

_LIST_AGAIN = b'{"type": "ERROR", "object": {"code": 410}}\n'


class _Response:
    status = 200

    def __init__(self, body: Object | None = None, lines: AsyncIterator[bytes] | None = None) -> None:
        self._body, self._lines = body, lines
        self.content = self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def json(self) -> Object | None:
        return self._body

    def iter_chunked(self, _: int) -> AsyncIterator[bytes] | None:
        return self._lines

    def close(self) -> None:
        pass


class KopfSession:
    closed = False

    def __init__(self, api: Kube) -> None:
        self._kube = api
        self.headers: dict[str, str] = {}

    async def request(self, method: str, url: str, **_: Any) -> _Response:
        if method != "get":
            raise PermissionError(f"kopf must write nothing, and has tried to {method} {url}")
        path, query = URL(url).path, URL(url).query
        if "watch" in query:
            return _Response(lines=self._changes(path, query["resourceVersion"]))
        return _Response(await self._read(path))

    async def close(self) -> None:
        pass

    async def _read(self, path: str) -> Object:
        backoff = Backoff()
        while True:
            try:
                if not (found := await self._kube.get(path, Object)):
                    raise ApiError(404, "it is not there")
                # kopf asks only once which groups there are.
                if path == "/apis" and not named(listed(found, "groups"), names.GROUP):
                    raise ApiError(404, "the CRD of CompileCaches is not served yet")
                return found
            except ApiError as error:
                log.warning("cannot read %s: %s", path, error)
                await asyncio.sleep(backoff.after(error))

    async def _changes(self, path: str, version: str) -> AsyncIterator[bytes]:
        try:
            async for change in self._kube.watch(path, version, labels=""):
                yield msgspec.json.encode(change) + b"\n"
        except (ApiError, msgspec.DecodeError) as error:
            needs_a_listing = not isinstance(error, ApiError) or error.status in NEEDS_A_LISTING
            if not needs_a_listing:
                log.warning("cannot watch %s: %s", path, error)
            await asyncio.sleep(Backoff().after(error))
            if needs_a_listing:
                yield _LIST_AGAIN
