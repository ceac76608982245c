"""Work on daemon threads. An executor's threads are joined at exit, so one hung mount would hang the process."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

from compilecache.support.container import thread_count

T = TypeVar("T")
R = TypeVar("R")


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


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int, queued: int = 0) -> Iterator[R]:
    """Like map(), on several threads. Once it has ended or raised, no item is still being worked on."""
    waiting: SimpleQueue[tuple[_Job[R], T] | None] = SimpleQueue()
    jobs: deque[_Job[R]] = deque()

    def serve() -> None:
        for job, item in iter(waiting.get, None):
            job.run(partial(work, item))

    try:
        for number, item in enumerate(items):
            if number < threads:
                Task(serve)
            jobs.append(_Job())
            waiting.put((jobs[-1], item))
            if len(jobs) >= threads + queued:
                yield jobs.popleft().result()
        while jobs:
            yield jobs.popleft().result()
    except Exception:
        for job in jobs:
            job.wait()
        raise
    finally:  # It must never wait: the collector may run this on any thread, at exit, or after a fork.
        for _ in range(threads):
            waiting.put(None)


def on_all_cpus(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `in_order`, with a thread for each CPU. Two more items are queued, so that no core falls idle in between."""
    return in_order(work, items, thread_count(), queued=2)


InBackground = Callable[[Callable[[], object]], Task[object]]  # Task itself, or what stands in for it.
