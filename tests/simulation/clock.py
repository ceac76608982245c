"""An event loop whose time jumps to the next timer, and the clock that goes with it."""

import asyncio
import selectors

from compilecache.support.clock import Clock

EPOCH = 1_500_000_000  # Far from the times of files that the test has not stamped, which therefore count as quiet.


class _Jumping(selectors.SelectSelector):
    elapsed = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.elapsed += timeout
        return []


class VirtualClock(Clock):
    def __init__(self):
        self._selector = _Jumping()
        self.loop = asyncio.SelectorEventLoop(self._selector)
        self.loop.time = self.monotonic
        self.loop._clock_resolution = 1e-6  # Or rounding could leave a timer for ever just ahead.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.run(asyncio.wait(tasks, timeout=1))  # kopf may swallow a cancellation.
        self.loop.close()

    def now(self):
        return EPOCH + self.monotonic()

    def monotonic(self):
        return self._selector.elapsed

    def cpu_time(self):
        return 0

    def sleep(self, seconds):
        self.run(asyncio.sleep(seconds))

    def wait(self, task, seconds):
        """Work takes no time here, however slow the machine is."""
        return task.wait()

    def run(self, coroutine):
        return self.loop.run_until_complete(coroutine)
