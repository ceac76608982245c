"""The leader's work queue. A job that is added twice runs once, never beside itself, and again if it fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from compilecache.kube.client import ApiError

log = logging.getLogger(__name__)

Work = Callable[[Any], Awaitable[float]]  # Returns the seconds that must pass before the same job runs again.
_Job = tuple[Work, Hashable]

_WORKERS = 8
_AFTER_A_CONFLICT, _AFTER_A_FAILURE = 0.5, 3.0


class WorkQueue:
    def __init__(self) -> None:
        self._ready = asyncio.Queue[_Job]()
        self._wanted: set[_Job] = set()
        self._resting: set[_Job] = set()  # Running, or in its pause afterwards.
        self._running = 0

    @property
    def is_idle(self) -> bool:
        return not (self._wanted or self._running)

    def add(self, work: Work, argument: Hashable) -> None:
        if (job := (work, argument)) not in self._wanted:
            self._wanted.add(job)
            if job not in self._resting:
                self._ready.put_nowait(job)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            work, argument = job = await self._ready.get()
            self._wanted.discard(job)
            self._resting.add(job)
            self._running += 1
            try:
                pause = await work(argument)
            except Exception as error:  # One user's object must not stop the operator for all.
                is_conflict = isinstance(error, ApiError) and error.status in (404, 409)  # Our watch trails.
                if not isinstance(error, ApiError):
                    log.exception("%s failed for %s", work.__name__, argument)
                elif not is_conflict:
                    log.warning("%s failed for %s: %s", work.__name__, argument, error)
                pause = _AFTER_A_CONFLICT if is_conflict else _AFTER_A_FAILURE
                self._wanted.add(job)
            self._running -= 1
            asyncio.get_running_loop().call_later(pause, self._wake, job)
            await asyncio.sleep(0)  # A job that never waits must not keep admissions waiting.

    def _wake(self, job: _Job) -> None:
        self._resting.discard(job)
        if job in self._wanted:
            self._ready.put_nowait(job)
