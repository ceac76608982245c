"""The pod's life cycle around a local command: load, run it, save as it goes and once more at the end."""

import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct

from compilecache.engine import ownership
from compilecache.engine.cache import Cache
from compilecache.engine.life_cycle import LifeCycle
from compilecache.engine.load import load
from compilecache.engine.save import run_upkeep
from compilecache.engine.save.publishing import Phase, WorkloadState
from compilecache.keys.key import labels_of
from compilecache.local import headers
from compilecache.local.program import Program
from compilecache.local.tasks import JobTask, drop_what_a_stopped_job_left
from compilecache.local.variables import variables_for
from compilecache.protocol.outcomes import ErrorReason, Result
from compilecache.support.threads import Task

Tell = Callable[[Result], None]

# For the replicas in this process. All at once, each would read every other's layer, and time out behind them.
_TURNS = threading.BoundedSemaphore(4)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class Ending(Struct):
    status: int | None = None
    was_stopped: bool = False  # Then it may have ended with 0 at any point.

    @property
    def is_good(self) -> bool:
        return self.status == 0 and not self.was_stopped


def run(program: Program, command: Sequence[str], tell: Tell, warn: Callable[[str], None]) -> int:
    """Returns the command's exit status, or minus the signal that ended it. Raises OSError if it cannot start."""

    def on_signal(number: int) -> None:
        if child.returncode is None:
            ending.was_stopped = True
            _forward(number, child)
        else:
            warn("finishing the last save; the same signal again abandons it")
            signal.signal(number, signal.SIG_DFL)

    with ExitStack() as until_saved, loaded_and_saved(program.cache, program, tell) as ending:
        variables, uncached = variables_for(program.cache, os.environ, command)
        for part in uncached:
            warn(part.message)
        child = subprocess.Popen(supervised(command), env=os.environ | variables, close_fds=False)
        until_saved.enter_context(handling(_FORWARDED, on_signal))
        ending.status = child.wait()
        return ending.status


@contextmanager
def loaded_and_saved(cache: Cache, program: Program, tell: Tell) -> Iterator[Ending]:
    """Loads before the block, and saves during and after it.

    `tell` gets the load's result, and each save's that matters.
    """
    with _TURNS:
        drop_what_a_stopped_job_left(cache)
        tell(load(cache))
    ending = Ending()
    life = LifeCycle(cache, lambda: cache.with_key(program.checked(cache.root)))
    with life.compiling():
        # The command is not pointed at another key's root.
        if cache.settings.read_only or not ownership.is_ours(cache):
            yield ending
            program.checked(cache.root)
            return
        ended, task = threading.Event(), JobTask(cache)

        def save(phase: Phase, have_all_ended: bool = False) -> None:
            headers.collect(cache.root, program.loaded_at)
            with _TURNS:
                result = life.save(WorkloadState.UNCHECKED, phase, settled_at=math.inf if have_all_ended else 0)
                if result.status != "skipped" or result.reason:
                    tell(result)
                run_upkeep(cache, result)

        def save_as_it_goes() -> None:
            while not ended.wait(life.interval):
                if life.is_save_due(WorkloadState.UNCHECKED, Phase.RUNNING):
                    save(Phase.RUNNING)

        saving = Task(save_as_it_goes)
        try:
            yield ending
        finally:
            ended.set()
        saving.wait()
        save(Phase.ENDED, have_all_ended=ending.is_good and task.end_well())
        if program.changed:
            names = labels_of(sorted(program.changed))
            message = f"no graph was saved after this changed while the command ran: {names}"
            tell(Result("skipped", cache.key.id, message=message, reason=ErrorReason.CODE_UNKNOWN))


def supervised(command: Sequence[str], private: str = "", root: str = "") -> list[str]:
    """Returns the command wrapped in supervisor.py, which explains the arguments."""
    script = os.path.join(os.path.dirname(__file__), "supervisor.py")
    prefix = [sys.executable, "-I", "-S", script, str(os.getpid()), private, root] if sys.platform == "linux" else []
    return [*prefix, *command]


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Installs a handler during the block. Signals that we were told to ignore, as by nohup, stay ignored."""
    handled = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda number, _: handler(number)) for number in handled}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def _forward(number: int, child: "subprocess.Popen[bytes]") -> None:
    if number in _FROM_THE_KEYBOARD:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return  # The terminal has sent it to the command as well.
    child.send_signal(number)
