"""Shares the server's threads and its CPU between namespaces."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar

from aiohttp import web

P = ParamSpec("P")
T = TypeVar("T")

_NAMESPACES_AT_ONCE = 4


class Lane:
    """Threads for one kind of work, of which no namespace gets all. Nobody waits for a client during a turn."""

    def __init__(self, for_a_namespace: int) -> None:
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(for_a_namespace))
        self._threads = ThreadPoolExecutor(_NAMESPACES_AT_ONCE * for_a_namespace)

    @asynccontextmanager
    async def turn(self, request: web.Request) -> AsyncIterator[None]:
        """Raises ConnectionError if the client has gone by then."""
        async with self._turns[request.match_info["namespace"]]:
            if not request.transport or request.transport.is_closing():
                raise ConnectionResetError
            yield

    async def run(self, request: web.Request, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        async with self.turn(request):
            return await self.run_now(work, *arguments, **options)

    async def run_now(self, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.wrap_future(self._threads.submit(work, *arguments, **options))
