"""A bar on stderr, if that is a terminal and the work turns out to be long."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from compilecache.support.progress import Advance, Progress, no_progress

if TYPE_CHECKING:
    import rich.progress

_AFTER = 0.5


class Bar:
    def __init__(self) -> None:
        self._shown: rich.progress.Progress | None = None
        self._lock = threading.Lock()
        self._ended = False

    def step(self, name: str, total: int) -> Advance:
        began, done = time.monotonic(), 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            with self._lock:
                if time.monotonic() - began >= _AFTER and not self._ended:
                    self._shown = self._shown or _started()
                    self._shown.update(self._shown.task_ids[0], description=name, total=total, completed=done)

        return advance

    def end(self) -> None:
        with self._lock:
            self._ended = True
            if self._shown:
                self._shown.stop()


@contextmanager
def progress_bar() -> Iterator[Progress]:
    bar = Bar()
    try:
        yield bar.step if os.isatty(2) else no_progress
    finally:
        bar.end()


def _started() -> "rich.progress.Progress":
    from rich import console, progress

    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn(binary_units=True)
    shown = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    shown.add_task("")
    shown.start()
    return shown
