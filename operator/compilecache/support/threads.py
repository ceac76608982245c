"""Work on daemon threads. An executor's threads are joined at exit, so one hung mount would hang the process."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_M_ARENA_MAX = -8


class Task(Generic[R]):
    _value: R

    def __init__(self, work: Callable[[], R]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the work has ended."""
        self._thread.join(timeout and min(timeout, threading.TIMEOUT_MAX))
        return not self._thread.is_alive()

    def result(self) -> R:
        self.wait()
        if self._error:
            raise self._error
        return self._value


def in_order(work: Callable[[T], R], items: Iterable[T], width: int) -> Generator[R, None, None]:
    """Like map(), with `width` items in flight. Once it has ended or is closed, none is still being worked on."""
    running: deque[Task[R]] = deque()
    try:
        for item in items:
            running.append(Task(partial(work, item)))
            if len(running) >= width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for task in running:
            task.wait()


def share_one_heap() -> None:
    """For a process of our own. glibc would give each thread a heap, and keep megabytes of freed frames in each."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
