"""Rehearses a scale-out: several copies of one command, each with a cache root of its own, as pods have."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Literal

from msgspec import Struct, field, structs

from compilecache.engine.cache import Cache
from compilecache.local.logs import LogFolder
from compilecache.local.program import Program
from compilecache.local.run import handling, loaded_and_saved, supervised
from compilecache.local.supervisor import END_EVERYTHING
from compilecache.local.variables import variables_for
from compilecache.protocol.outcomes import CacheError, Result
from compilecache.support.progress import no_progress
from compilecache.support.threads import Task

_GRACE_PERIOD = 10.0
_TICK = 0.05


class Replica(Struct):
    index: int
    stdout: str
    stderr: str
    state: Literal["succeeded", "failed", "stopped"] = "stopped"
    exit_code: int | None = None  # Minus the signal that ended it. None if it never started.
    load: Result | None = None
    saves: list[Result] = field(default_factory=list)


class Failure(Struct):
    replica: int
    exit_code: int
    message: str


class Summary(Struct):
    command: list[str]
    key: str
    private_caches: bool
    replicas: list[Replica]
    state: Literal["succeeded", "failed", "interrupted"] = "succeeded"
    first_error: Failure | None = None


def replica_variables(index: int, count: int) -> dict[str, str]:
    return {"COMPILECACHE_REPLICA_INDEX": str(index), "COMPILECACHE_REPLICA_COUNT": str(count)}


class ReplicaRunner:
    def __init__(self, program: Program, command: Sequence[str], logs: LogFolder, say: Callable[[str], None]) -> None:
        self._program = program
        self._cache = cache = structs.replace(program.cache, progress=no_progress)
        self._logs = logs
        self._say = say
        replicas = [Replica(n, logs.path(n, "stdout"), logs.path(n, "stderr")) for n in range(logs.count)]
        self._summary = Summary(list(command), cache.key.id, False, replicas)
        self._lock = threading.RLock()  # A signal's handler may take it again.
        self._stopping = threading.Event()
        self._status = 0

    def run(self) -> int:
        """Returns the status of the first replica to fail, or minus the signal that interrupted us."""
        with handling((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), self._interrupt):
            if obstacle := self._obstacle():
                self._say(f"the replicas share one cache root, because this system allows no private ones ({obstacle})")
            self._summary.private_caches = not obstacle
            tasks = [Task(partial(self._run_replica, replica)) for replica in self._summary.replicas]
            while not all(task.wait(0) for task in tasks):
                self._logs.follow()
                time.sleep(_TICK)
            self._logs.finish(self._summary)
        return self._status

    def _obstacle(self) -> str:
        if sys.platform != "linux":
            return "it is not Linux"
        try:
            os.makedirs(self._cache.root.state, exist_ok=True)
        except OSError as error:
            return f"{self._cache.root}: {error.strerror}"
        trial = supervised(["/bin/sh", "-c", ":"], os.fsdecode(self._cache.root.state), str(self._cache.root))
        done = subprocess.run(trial, capture_output=True, text=True, stdin=subprocess.DEVNULL, start_new_session=True)
        return (done.stderr.split(": ", 2)[-1].strip() or "the trial failed") if done.returncode else ""

    def _run_replica(self, replica: Replica) -> None:
        def tell(result: Result) -> None:
            if replica.load:
                replica.saves.append(result)
            else:
                replica.load = result
            self._say(f"replica {replica.index}: {result.describe()}")

        shared = self._cache.root
        try:
            with shared.private_root() if self._summary.private_caches else nullcontext(shared) as root:
                cache = structs.replace(self._cache, root=root)
                with loaded_and_saved(cache, self._program, tell) as ending:
                    if not self._stopping.is_set():
                        self._ended(replica, self._command(replica, cache, "" if root is shared else str(root)))
                    ending.status, ending.was_stopped = replica.exit_code, replica.state == "stopped"
        except (OSError, CacheError) as error:
            self._ended(replica, 126, f"it could not start: {error}")

    def _command(self, replica: Replica, cache: Cache, private: str) -> int:
        root = str(self._cache.root)
        variables, uncached = variables_for(cache, os.environ, self._summary.command, root)
        for part in uncached if replica.index == 0 else ():
            self._say(part.message)
        with open(replica.stdout, "ab") as stdout, open(replica.stderr, "ab") as stderr:
            child = subprocess.Popen(
                supervised(self._summary.command, private, root),
                env=os.environ | variables | replica_variables(replica.index, self._logs.count),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,  # Ctrl-C must reach only us, so that we can stop the replicas in order.
            )
        waiting = Task(child.wait)
        while not (waiting.wait(_TICK) or self._stopping.is_set()):
            pass
        child.terminate()
        if not waiting.wait(_GRACE_PERIOD):
            child.send_signal(END_EVERYTHING if sys.platform == "linux" else signal.SIGKILL)
        return waiting.result()

    def _ended(self, replica: Replica, status: int, cause: str = "") -> None:
        with self._lock:
            replica.exit_code = status
            if self._stopping.is_set():
                return
            replica.state = "failed" if status else "succeeded"
            if status:
                how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
                message = ": ".join(filter(None, [how, cause or self._logs.last_error_line(replica.index)]))
                self._summary.state, self._summary.first_error = "failed", Failure(replica.index, status, message)
                self._status = status if status > 0 else 128 - status
                self._stopping.set()
                self._say(f"replica {replica.index} {message}")

    def _interrupt(self, number: int) -> None:
        with self._lock:
            if not self._stopping.is_set():
                self._summary.state, self._status = "interrupted", -number
                self._stopping.set()
