"""The sidecar saves new files once they have gone quiet, again at preStop, and last on SIGTERM."""

import os
import signal
import threading
import time
from contextlib import suppress

from compilecache.agent.autosave import QUIET, Autosaver
from compilecache.agent.cache import Cache, Deadline, failure
from compilecache.agent.pod import container, drain
from compilecache.agent.pod.reporter import Reporter
from compilecache.agent.save import tidy
from compilecache.api.agent import PodConfig, Save
from compilecache.api.names import STATE
from compilecache.api.outcomes import CacheError, Result
from compilecache.store import upkeep
from compilecache.support.threads import Task

_LONG_QUIET = 30.0  # Stands in for readiness while the operator is out of reach.
_DRAIN_QUIET = _DRAIN_INTERVAL = 1.0  # If the model uses up the grace period, we are left with two seconds.
_SURVEY_EVERY, _RENEW_EVERY = 300.0, 3600.0
_LISTING_TIMEOUT = 30.0
_TIME_TO_FINISH = 120.0  # A hung store must not hold on to the pod's GPU for a long grace period.
_TIME_TO_TIDY = 10.0


def main() -> None:
    reporter = Reporter()
    if _is_in_the_way(reporter):
        return
    sidecar = Sidecar(*container.set_up(), reporter)
    drain.listen(sidecar.drain)
    Task(sidecar.keep_saving)
    signal.sigwait({signal.SIGTERM})
    Task(sidecar.finish).wait(_TIME_TO_FINISH)


def _is_in_the_way(reporter: Reporter) -> bool:
    """A plain init container that kept running would keep the model from starting."""
    marker = f"{STATE}/sidecar-started"
    if not (reporter.contact and reporter.contact.maybe_plain) or os.path.exists(marker):
        return False  # Only a real sidecar is started a second time.
    with suppress(OSError):
        os.makedirs(marker)
    for pause in (0, 1, 2):
        time.sleep(pause)
        reporter.send()
        if reporter.reply:
            return not reporter.reply.is_sidecar
    return True


class Sidecar:
    def __init__(self, config: PodConfig, cache: Cache, reporter: Reporter) -> None:
        self._cache = cache
        self._reporter = reporter
        self._saver = Autosaver(cache)
        self._trusted = not config.await_ready
        self._turn = threading.Lock()
        self._draining = threading.Event()
        self._survey_at = 0.0
        self._renew_at = time.monotonic() + _RENEW_EVERY

    def keep_saving(self) -> None:
        while True:
            with self._turn:
                try:
                    self.step()
                except Exception as error:
                    container.log("error", failure(error))
            if self._draining.wait(self._saver.interval):
                time.sleep(_DRAIN_INTERVAL)

    def step(self) -> None:
        quiet = _DRAIN_QUIET if self._draining.is_set() else QUIET
        if not self._cache.read_only and self._saver.due(quiet) and (result := self._save(quiet)):
            tidy(self._cache, result)
        if not self._cache.read_only and time.monotonic() >= self._renew_at:
            self._renew()
        if (self._reporter.saves or time.monotonic() >= self._survey_at) and not self._reporter.is_resting:
            self._report()

    def drain(self) -> None:
        self._draining.set()
        with self._turn:
            if not self._cache.read_only:
                self._save(0)

    def finish(self) -> None:
        self._draining.set()
        self._turn.acquire()  # For good: this save is the last.
        result = None if self._cache.read_only else self._save(0)
        if result:
            Task(lambda: tidy(self._cache, result)).wait(_TIME_TO_TIDY)
        if self._reporter.saves:
            self._report()

    def _save(self, quiet: float) -> Result | None:
        """The files of a model that never gets Ready may be the very reason, so they are held back."""
        if not self._trusted:
            if not quiet or not self._reporter.is_resting:
                self._reporter.send()
            reply = self._reporter.reply
            self._trusted = bool(reply and reply.was_ready)
            if not self._trusted and (reply or not self._saver.due(quiet := _LONG_QUIET)):
                return None
        result = self._saver.save(quiet)
        save = Save(os.urandom(8).hex(), result)
        self._reporter.saves.append(save)
        if result.status != "skipped" or result.reason:
            container.leave(save)
            container.log("save", result)
        return result

    def _report(self) -> None:
        figures = None
        with suppress(CacheError):
            figures = Deadline("listing", _LISTING_TIMEOUT).run(lambda: upkeep.survey(self._cache.backend))
        self._reporter.send(figures)
        self._survey_at = time.monotonic() + _SURVEY_EVERY if self._reporter.reply else 0.0

    def _renew(self) -> None:
        """Tells retention that the key is in use, and has the next look put back whatever the store has lost."""
        self._renew_at = time.monotonic() + _RENEW_EVERY
        self._saver.forget()
        shelf = self._cache.shelf
        with suppress(CacheError):
            Deadline("listing", _LISTING_TIMEOUT).run(lambda: shelf.mark_used(shelf.view()))
