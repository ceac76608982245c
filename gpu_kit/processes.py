"""Runs programs within the kit's time, and leaves none behind."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


class OutOfTimeError(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def expire(self) -> None:
        self._end = 0

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise OutOfTimeError

    def wait(self, process: "subprocess.Popen[bytes]") -> int:
        while True:
            self.check()
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)


@contextmanager
def started(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, log: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields a process. At the end it is killed with all that it has started, as a container would be."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # By its session, since ninja gives each of its jobs a process group.
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(OSError):
                if os.getsid(pid) == process.pid:
                    os.kill(pid, signal.SIGKILL)
        process.wait()
