"""Shares the server's threads and its CPU between namespaces."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar

from aiohttp import web

P = ParamSpec("P")
T = TypeVar("T")

_NAMESPACES_AT_ONCE = 4
_QUIET_FOR, _LONGEST_PAUSE = 0.05, 0.05


class Lanes:
    """They are apart from each other, since any write may wait for the disk."""

    def __init__(self) -> None:
        unqueued: dict[str, float] = {}
        self.reads, self.markers, self.layers = (Lane(turns, unqueued) for turns in (3, 4, 8))


class Lane:
    """Threads for one kind of work, of which no namespace gets all. Nobody waits for a client during a turn."""

    def __init__(self, for_a_namespace: int, unqueued: dict[str, float]) -> None:
        """`unqueued` says when each namespace last got a turn at once."""
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(for_a_namespace))
        self._threads = ThreadPoolExecutor(_NAMESPACES_AT_ONCE * for_a_namespace)
        self._unqueued = unqueued

    @asynccontextmanager
    async def turn(self, request: web.Request) -> AsyncIterator[None]:
        """Raises ConnectionError if the client has gone by then."""
        namespace = request.match_info["namespace"]
        had_to_queue = self._turns[namespace].locked()
        async with self._turns[namespace]:
            if not request.transport or request.transport.is_closing():
                raise ConnectionResetError
            began = time.monotonic()
            if not had_to_queue:
                self._unqueued[namespace] = began
            yield
            # A crowd leaves every other moment to a lone pod, and so is at worst half as quick.
            if had_to_queue and self._is_another_at_work(namespace):
                await asyncio.sleep(min(time.monotonic() - began, _LONGEST_PAUSE))

    def _is_another_at_work(self, namespace: str) -> bool:
        since = time.monotonic() - _QUIET_FOR
        return any(at > since for other, at in self._unqueued.items() if other != namespace)

    async def run(self, request: web.Request, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        async with self.turn(request):
            return await self.run_now(work, *arguments, **options)

    async def run_now(self, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.wrap_future(self._threads.submit(work, *arguments, **options))
