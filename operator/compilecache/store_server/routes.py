"""The store's HTTP interface. store/backends/built_in.py is its client."""

import asyncio
import errno
import logging
import os
import re
from collections import defaultdict
from http import HTTPStatus
from itertools import islice
from typing import cast

import msgspec
from aiohttp import web
from aiohttp.http import StreamWriter
from aiohttp.typedefs import Handler

from compilecache.kube.client import ApiError
from compilecache.kube.tokens import RefusedError
from compilecache.protocol.pod_config import STORES_PATH
from compilecache.store.backends.interface import Blob, byte_range
from compilecache.store_server import metrics
from compilecache.store_server.authorizer import Authorizer
from compilecache.store_server.disk import Disk, Upload
from compilecache.store_server.lanes import Lane, Lanes

log = logging.getLogger(__name__)

_PART = r"[A-Za-z0-9][-A-Za-z0-9_.]{0,199}(?<!\.part)(?<!\.done)"  # A folder's listing reads those two as its own.
_NAME = re.compile(rf"{_PART}(/{_PART}){{0,3}}")
_READ_SIZE, _WRITE_SIZE = 1 << 20, 256 << 10
_SENT_SIZE = 16 << 10  # A connection keeps a TLS buffer as large as its largest write.
_LISTED_AT_ONCE = 100
_UPLOADS_AT_ONCE = 64  # For each namespace. Further ones wait.
_LONGEST_STALL, _LONGEST_UPLOAD_STALL = 15.0, 120.0
_LINES = msgspec.json.Encoder()
_WRONG_KIND = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST)  # A file where a folder is asked for, or the reverse.


class Routes:
    def __init__(self, disk: Disk, authorizer: Authorizer) -> None:
        self._disk = disk
        self._authorizer = authorizer
        self._uploads: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_UPLOADS_AT_ONCE))
        self._lanes = Lanes()

    def application(self) -> web.Application:
        store = STORES_PATH + "/{namespace}/{folder}"
        blob, listing = store + "/blobs/{name:.+}", store + "/list/{name:.+}"
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(listing, self._list, allow_head=False)])
        app.add_routes([web.get(store + "/room", self._room), web.get(store + "/room/{name:.+}", self._room)])
        app.add_routes([web.get(store + "/spare", self._spare)])
        app.add_routes([web.get(blob, self._read, allow_head=False), web.put(blob, self._put)])
        app.add_routes([web.delete(blob, self._delete), web.post(store + "/use/{name:.+}", self._note_use)])
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await self._check(request)
            response = await handler(request)
        except (RefusedError, ApiError, OSError) as error:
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
        return web.Response(text=str(await self._lanes.markers.run(request, self._disk.room_for, _name(request))))

    async def _spare(self, request: web.Request) -> web.Response:
        return web.Response(text=str(await self._lanes.markers.run(request, self._disk.spare_for, _name(request))))

    async def _note_use(self, request: web.Request) -> web.Response:
        await self._lanes.markers.run(request, self._disk.note_use, _name(request))
        return web.Response(status=204)

    async def _list(self, request: web.Request) -> web.StreamResponse:
        """Answers with one line of JSON for each blob."""
        start, found = len(_name(request)) - len(request.match_info["name"]), self._disk.blobs(_name(request))
        response = await _begin_answer(request)
        while batch := [Blob(blob.name[start:], blob.size, blob.mtime) for blob in islice(found, _LISTED_AT_ONCE)]:
            async with self._lanes.reads.turn(request):
                await _queue(request, _LINES.encode_lines(batch))
                await asyncio.sleep(0)
            await _until_sent(request)
        return response

    async def _read(self, request: web.Request) -> web.StreamResponse:
        try:
            offset, size = int(request.query["offset"]), max(0, int(request.query["size"]))
        except (KeyError, ValueError):
            raise RefusedError(HTTPStatus.BAD_REQUEST, "give an offset and a size") from None
        reads = self._lanes.reads
        fd = await reads.run(request, self._disk.open, _name(request))
        try:
            at, end = byte_range(offset, size, os.fstat(fd).st_size)
            response, piece = await _begin_answer(request, end - at), _READ_SIZE
            while at < end:
                # What a slow reader does not take is read again later, so that it holds neither a turn nor memory.
                async with reads.turn(request):
                    sent = await _send_what_fits(request, await reads.run_now(os.pread, fd, min(piece, end - at), at))
                metrics.BYTES.labels("read").inc(sent)
                at, piece = at + sent, min(2 * sent, _READ_SIZE)
                await _until_sent(request)
        finally:
            os.close(fd)
        return response

    async def _put(self, request: web.Request) -> web.Response:
        """Stores a blob. It answers 201 if that is new, and 200 if the name was taken."""
        if not request.body_exists:  # A marker, for which a load may be waiting.
            return await self._receive(request, self._lanes.markers)
        async with self._uploads[request.match_info["namespace"]]:
            return await self._receive(request, self._lanes.layers)

    async def _receive(self, request: web.Request, lane: Lane) -> web.Response:
        upload = await lane.run(request, Upload, self._disk, _name(request))
        try:
            while data := await _next_piece(request):
                await lane.run(request, upload.write, data)
                metrics.BYTES.labels("write").inc(len(data))
            return web.Response(status=201 if await lane.run(request, upload.commit) else 200)
        finally:
            await lane.run_now(upload.close)

    async def _delete(self, request: web.Request) -> web.Response:
        await self._lanes.markers.run(request, self._disk.delete, _name(request))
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


async def _begin_answer(request: web.Request, size: int | None = None) -> web.StreamResponse:
    if request.transport:  # By default, half a megabyte would wait here for each slow reader.
        request.transport.set_write_buffer_limits(high=1, low=0)
    response = web.StreamResponse()
    response.content_length = size
    await response.prepare(request)
    return response


async def _send_what_fits(request: web.Request, data: bytes) -> int:
    """Returns the number of bytes that the connection has taken without a wait."""
    if not data:
        raise OSError(errno.EIO, "the file has become shorter")
    for start in range(0, len(data), _SENT_SIZE):
        await _queue(request, data[start : start + _SENT_SIZE])
        if request.protocol.writing_paused:
            break
    return min(start + _SENT_SIZE, len(data))


async def _queue(request: web.Request, data: bytes) -> None:
    """Writes, and never waits for the client."""
    await cast(StreamWriter, request.writer).write(data, drain=False)


async def _until_sent(request: web.Request) -> None:
    async with asyncio.timeout(_LONGEST_STALL):
        await request.writer.drain()


def _broken_off(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=HTTPStatus.REQUEST_TIMEOUT)


def _refusal(error: Exception) -> tuple[int, str]:
    if isinstance(error, RefusedError):
        return error.status, str(error)
    number, cause = (error.errno, str(error.strerror)) if isinstance(error, OSError) else (0, str(error))
    if number == errno.ENOENT:
        return HTTPStatus.NOT_FOUND, cause
    if number in (errno.ENOSPC, errno.EDQUOT):
        return HTTPStatus.INSUFFICIENT_STORAGE, cause
    if number in _WRONG_KIND:
        return HTTPStatus.BAD_REQUEST, cause
    log.warning("cannot answer: %s", error)
    return HTTPStatus.SERVICE_UNAVAILABLE, "the API server does not answer" if isinstance(error, ApiError) else cause
