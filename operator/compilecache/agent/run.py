"""The pod's life cycle around a local command: load, run it, save as it goes and once more at the end."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from compilecache.agent.autosave import Autosaver
from compilecache.agent.cache import Cache
from compilecache.agent.load import load
from compilecache.agent.save import save, tidy
from compilecache.api.outcomes import Result
from compilecache.cache.environment import environment
from compilecache.cache.frameworks import FRAMEWORKS
from compilecache.support.threads import Task

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


def run(cache: Cache, command: Sequence[str], tell: Callable[[Result], None], warn: Callable[[str], None]) -> int:
    """Returns the command's exit status, or minus the signal that ended it. Raises OSError if it cannot start."""
    tell(load(cache))
    env = {**os.environ, **_variables(cache, warn)}
    child = subprocess.Popen(command, env=env, close_fds=False, preexec_fn=_die_with_us())
    ended = threading.Event()
    previous = {number: signal.signal(number, lambda number, _: _forward(number, child)) for number in _FORWARDED}
    saving = Task(lambda: _save_until(ended, cache, tell))
    status = child.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    ended.set()
    saving.wait()
    if not cache.read_only:
        _saved(cache, save(cache), tell)
    return status


def _variables(cache: Cache, warn: Callable[[str], None]) -> dict[str, str]:
    on_cpu = "accelerator" not in cache.key.factors
    plan = environment(str(cache.root), FRAMEWORKS.values(), os.environ, override=False, move_temp=on_cpu)
    for framework, variable in plan.uncached.items():
        warn(f"{framework} is not cached, because {variable} is set")
    try:
        os.makedirs(plan.variables.get("TMPDIR", str(cache.root)), mode=0o700, exist_ok=True)
        if os.access(cache.root.path, os.W_OK):
            return plan.variables
    except OSError:
        pass
    warn(f"running without a cache, because {cache.root} is not a folder that you may write to")
    return {}


def _save_until(ended: threading.Event, cache: Cache, tell: Callable[[Result], None]) -> None:
    saver = Autosaver(cache)
    while not cache.read_only and not ended.wait(saver.interval):
        if saver.due():
            _saved(cache, saver.save(), tell)


def _saved(cache: Cache, result: Result, tell: Callable[[Result], None]) -> None:
    if result.status != "skipped" or result.reason:
        tell(result)
    tidy(cache, result)


def _forward(number: int, child: "subprocess.Popen[bytes]") -> None:
    if number in _FROM_THE_KEYBOARD:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return  # The terminal has sent it to the command as well.
    child.send_signal(number)


def _die_with_us() -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
