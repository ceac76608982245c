"""The time, as an object that is passed in, so that tests can run hours in a moment."""

import time
from typing import Any

from compilecache.support.threads import Task


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, for comparing with files and with other machines."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def cpu_time(self) -> float:
        """Returns the CPU seconds of this thread."""
        return time.thread_time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, task: Task[Any], seconds: float) -> bool:
        """Waits for another thread's work. Returns whether it has ended in time."""
        return task.wait(seconds)


class Timer:
    def __init__(self, clock: Clock, seconds: float = 0) -> None:
        self._clock = clock
        self.set(seconds)

    def set(self, seconds: float) -> None:
        self._at = self._clock.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(0.0, self._at - self._clock.monotonic())

    @property
    def due(self) -> bool:
        return self._clock.monotonic() >= self._at
