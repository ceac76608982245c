"""Work on daemon threads. An executor's threads are joined at exit, so one hung mount would hang the process."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_QUEUED = 2  # So that a thread finds its next item waiting, and no core falls idle between two.
_M_ARENA_MAX = -8


class _Job(Generic[R]):
    _value: R

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._ended = threading.Event()

    def run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the work has ended."""
        return self._ended.wait(timeout and min(timeout, threading.TIMEOUT_MAX))

    def result(self) -> R:
        self.wait()
        if self._error:
            raise self._error
        return self._value


class Task(_Job[R]):
    """A job with a thread of its own."""

    def __init__(self, work: Callable[[], R]) -> None:
        super().__init__()
        threading.Thread(target=self.run, args=(work,), daemon=True).start()


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like map(), on several threads. Once it has ended or is closed, no item is still being worked on."""
    waiting: SimpleQueue[tuple[_Job[R], T] | None] = SimpleQueue()
    jobs: deque[_Job[R]] = deque()
    workers: list[Task[None]] = []

    def serve() -> None:
        for job, item in iter(waiting.get, None):
            job.run(partial(work, item))

    try:
        for item in items:
            if len(workers) < threads:
                workers.append(Task(serve))
            jobs.append(_Job())
            waiting.put((jobs[-1], item))
            if len(jobs) >= threads + _QUEUED:
                yield jobs.popleft().result()
        while jobs:
            yield jobs.popleft().result()
    finally:
        for _ in workers:
            waiting.put(None)
        for worker in workers:
            worker.wait()


def share_one_heap() -> None:
    """For a process of our own. glibc would give each thread a heap, and keep megabytes of freed frames in each."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
