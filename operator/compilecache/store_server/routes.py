"""The store's HTTP interface. store/backends/built_in.py is its client."""

import asyncio
import errno
import logging
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from compilecache.kube.client import ApiError
from compilecache.kube.tokens import RefusedError
from compilecache.protocol.outcomes import CacheError
from compilecache.protocol.pod_config import STORES_PATH
from compilecache.store.backends.interface import Blob, byte_range
from compilecache.store_server import metrics
from compilecache.store_server.authorizer import Authorizer
from compilecache.store_server.disk import Disk, Upload

log = logging.getLogger(__name__)

_PART = r"[A-Za-z0-9][-A-Za-z0-9_.]{0,199}(?<!\.part)(?<!\.done)"  # A folder's listing reads those two as its own.
_NAME = re.compile(rf"{_PART}(/{_PART}){{0,3}}")
_READ_SIZE, _SENT_SIZE, _WRITE_SIZE = 1 << 20, 64 << 10, 256 << 10
_READS_AT_ONCE, _UPLOADS_AT_ONCE = 8, 64  # For each namespace. Further ones wait.
_LONGEST_STALL, _LONGEST_UPLOAD_STALL = 15.0, 120.0
_WRONG_KIND = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST)  # A file where a folder is asked for, or the reverse.


class Routes:
    def __init__(self, disk: Disk, authorizer: Authorizer) -> None:
        self._disk = disk
        self._authorizer = authorizer
        self._reads: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_READS_AT_ONCE))
        self._uploads: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_UPLOADS_AT_ONCE))
        # Apart from the reads' threads and from each other, since any write may wait for the disk.
        self._for_layers, self._for_markers = ThreadPoolExecutor(8), ThreadPoolExecutor(4)

    def application(self) -> web.Application:
        store = STORES_PATH + "/{namespace}/{folder}"
        blob, listing = store + "/blobs/{name:.+}", store + "/list/{name:.+}"
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(listing, self._list, allow_head=False)])
        app.add_routes([web.get(store + "/room", self._room), web.get(store + "/room/{name:.+}", self._room)])
        app.add_routes([web.get(blob, self._read, allow_head=False), web.put(blob, self._put)])
        app.add_routes([web.delete(blob, self._delete)])
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await self._check(request)
            response = await handler(request)
        except (RefusedError, ApiError, CacheError, OSError) as error:
            if request.writer.output_size or isinstance(error, ConnectionError | TimeoutError):
                return _broken_off(request)
            status, cause = _refusal(error)
            response = web.Response(status=status, text=cause)
        metrics.REQUESTS.labels(request.method, response.status).inc()
        return response

    async def _check(self, request: web.Request) -> None:
        place = request.match_info
        if place.http_exception:
            raise place.http_exception
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        writes = request.method in ("PUT", "DELETE")
        await self._authorizer.check(token, request.remote or "", place["namespace"], place["folder"], writes)
        if "name" in place and not _NAME.fullmatch(place["name"]):
            raise RefusedError(HTTPStatus.BAD_REQUEST, "that is not a name in a store")

    async def _room(self, request: web.Request) -> web.Response:
        return web.Response(text=str(await asyncio.to_thread(self._disk.room_for, _name(request))))

    async def _list(self, request: web.Request) -> web.StreamResponse:
        def listing() -> bytes:
            start, found = len(_name(request)) - len(request.match_info["name"]), self._disk.blobs(_name(request))
            return msgspec.json.encode([Blob(blob.name[start:], blob.size, blob.mtime) for blob in found])

        async with self._reads[request.match_info["namespace"]]:
            text = await asyncio.to_thread(listing)
            async with _answering(request, len(text)) as response:
                await _send(response, text)
        return response

    async def _read(self, request: web.Request) -> web.StreamResponse:
        try:
            offset, size = int(request.query["offset"]), max(0, int(request.query["size"]))
        except (KeyError, ValueError):
            raise RefusedError(HTTPStatus.BAD_REQUEST, "give an offset and a size") from None
        async with self._reads[request.match_info["namespace"]]:
            fd = await asyncio.to_thread(self._disk.open, _name(request))
            try:
                start, end = byte_range(offset, size, os.fstat(fd).st_size)
                async with _answering(request, end - start) as response:
                    for at in range(start, end, _READ_SIZE):
                        await _send(response, await asyncio.to_thread(os.pread, fd, min(_READ_SIZE, end - at), at))
            finally:
                os.close(fd)
        metrics.BYTES.labels("read").inc(end - start)
        return response

    async def _put(self, request: web.Request) -> web.Response:
        """Stores a blob. It answers 201 if that is new, and 200 if the name was taken."""
        if not request.body_exists:  # A marker, for which a load may be waiting.
            return await self._receive(request, self._for_markers)
        async with self._uploads[request.match_info["namespace"]]:
            return await self._receive(request, self._for_layers)

    async def _receive(self, request: web.Request, threads: Executor) -> web.Response:
        on = asyncio.get_running_loop().run_in_executor
        upload = await on(threads, Upload, self._disk, _name(request))
        try:
            while data := await _next_piece(request):
                await on(threads, upload.write, data)
                metrics.BYTES.labels("write").inc(len(data))
            return web.Response(status=201 if await on(threads, upload.commit) else 200)
        finally:
            await on(threads, upload.close)

    async def _delete(self, request: web.Request) -> web.Response:
        await asyncio.get_running_loop().run_in_executor(self._for_markers, self._disk.delete, _name(request))
        return web.Response(status=204)


def _name(request: web.Request) -> str:
    return "{namespace}/{folder}/{name}".format_map({"name": "", **request.match_info})


async def _next_piece(request: web.Request) -> bytes:
    """Reads the next part of a body. Raises ConnectionError if it breaks off."""
    try:
        async with asyncio.timeout(_LONGEST_UPLOAD_STALL):
            return await request.content.readexactly(_WRITE_SIZE)
    except asyncio.IncompleteReadError as end:
        return end.partial


@asynccontextmanager
async def _answering(request: web.Request, size: int) -> AsyncIterator[web.StreamResponse]:
    if request.transport:  # By default, half a megabyte would wait here for each slow reader.
        request.transport.set_write_buffer_limits(_SENT_SIZE)
    response = web.StreamResponse()
    response.content_length = size
    await response.prepare(request)
    yield response
    async with asyncio.timeout(_LONGEST_STALL):
        await response.write_eof()


async def _send(response: web.StreamResponse, data: bytes) -> None:
    """Writes in small pieces, since a connection keeps a TLS buffer as large as its largest write."""
    async with asyncio.timeout(_LONGEST_STALL):
        for start in range(0, len(data), _SENT_SIZE):
            await response.write(memoryview(data)[start : start + _SENT_SIZE])


def _broken_off(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=HTTPStatus.REQUEST_TIMEOUT)


def _refusal(error: Exception) -> tuple[int, str]:
    if isinstance(error, RefusedError):
        return error.status, str(error)
    fault = error.__cause__ if isinstance(error, CacheError) else error
    number, cause = (fault.errno, str(fault.strerror)) if isinstance(fault, OSError) else (0, str(error))
    if number == errno.ENOENT:
        return HTTPStatus.NOT_FOUND, cause
    if number in (errno.ENOSPC, errno.EDQUOT):
        return HTTPStatus.INSUFFICIENT_STORAGE, cause
    if number in _WRONG_KIND:
        return HTTPStatus.BAD_REQUEST, cause
    log.warning("cannot answer: %s", error)
    return HTTPStatus.SERVICE_UNAVAILABLE, "the API server does not answer" if isinstance(error, ApiError) else cause
