"""The sidecar saves new files once they have gone quiet, again at preStop, and last on SIGTERM."""

import os
import signal
import threading
import time
from contextlib import suppress

from compilecache.agent import relocation
from compilecache.agent.autosave import Autosaver
from compilecache.agent.cache import Cache, Deadline, failure
from compilecache.agent.pod import container, drain, follow, vllm_notes
from compilecache.agent.pod.demotion import is_in_the_way
from compilecache.agent.pod.healer import Healer
from compilecache.agent.pod.reporter import Reporter
from compilecache.agent.pod.usage import Usage
from compilecache.agent.save import tidy
from compilecache.agent.selection import QUIET
from compilecache.api.agent import Notice, PickUp, PodConfig, Save
from compilecache.api.outcomes import CacheError, Result
from compilecache.api.status import Reason
from compilecache.store import upkeep
from compilecache.support.heap import release_freed_memory
from compilecache.support.threads import Task

_TICK = 1.0
_LONG_QUIET = 30.0  # Stands in for readiness while the operator is out of reach.
_DRAIN_QUIET = 1.0  # If the model uses up the grace period, we are left with two seconds.
_SURVEY_EVERY, _RENEW_EVERY = 300.0, 3600.0
_START_UP = 900.0  # Of a model with no probe to say so. What it compiles later is taken for new work.
_LISTING_TIMEOUT = 30.0
_TIME_TO_FINISH = 120.0  # A hung store must not hold on to the pod's GPU for a long grace period.
_TIME_TO_TIDY, _TIME_FOR_A_VERDICT = 10.0, 5.0


def main() -> None:
    reporter = Reporter()
    if is_in_the_way(reporter):
        return
    config, cache = container.set_up(until_the_end=True)
    sidecar = Sidecar(config, cache, reporter)
    relocation.start(cache)
    drain.listen(sidecar.drain)
    Task(sidecar.keep_working)
    signal.sigwait({signal.SIGTERM})
    Task(sidecar.finish).wait(_TIME_TO_FINISH)


class Timer:
    def __init__(self, seconds: float = 0) -> None:
        self.set(seconds)

    def set(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._at


class Sidecar:
    def __init__(self, config: PodConfig, cache: Cache, reporter: Reporter) -> None:
        self._config = config
        self._cache = cache
        self._reporter = reporter
        self._saver = Autosaver(cache)
        self._healer = Healer(config, cache, self._tell)
        self._follower = follow.Follower(cache) if config.live_sharing and not cache.key.in_group else None
        loaded = container.load_result()
        self._usage = Usage(cache) if loaded and loaded.files else None
        self._trusted = not config.await_ready
        self._turn = threading.Lock()
        self._draining = False
        self._markers: set[str] = set()  # Seen, or looked for in vain.
        self._tidying: Task[None] | None = None
        self._look, self._survey, self._ask = Timer(), Timer(), Timer()
        self._follow, self._renew, self._start_up = Timer(follow.INTERVAL), Timer(_RENEW_EVERY), Timer(_START_UP)

    def keep_working(self) -> None:
        while True:
            for step in (self._report_if_due, self._save_if_due, self._follow_if_due, self._renew_if_due):
                with self._turn:
                    try:
                        step()
                    except Exception as error:
                        container.log("error", failure(error))
            release_freed_memory()
            time.sleep(_TICK)

    def drain(self) -> None:
        self._draining = True
        with self._turn:
            if not self._healer.on_trial:
                self._save(0)

    def finish(self) -> None:
        self._draining = True
        self._turn.acquire()  # For good: this save is the last.
        patience = Timer(_TIME_FOR_A_VERDICT)
        while self._healer.on_trial and not patience.due:  # The operator may not have seen a Job's model end yet.
            with suppress(CacheError):
                self._report()
            time.sleep(0.5)
        if result := self._save(0, running=False):
            Task(lambda: tidy(self._cache, result)).wait(_TIME_TO_TIDY)
        if self._reporter.has_news:
            self._report(survey=True)

    def _save_if_due(self) -> None:
        if self._healer.on_trial or not (self._look.due or self._draining):
            return
        quiet = _DRAIN_QUIET if self._draining else QUIET
        due = self._saver.due(quiet)
        self._look.set(self._saver.interval)
        idle = not self._tidying or self._tidying.wait(0)
        if due and (result := self._save(quiet)) and idle and not self._draining:
            self._tidying = Task(lambda: self._tidy(result))  # Beside us, so that it never holds up the last save.

    def _tidy(self, after: Result) -> None:
        if tidy(self._cache, after):
            self._survey.set(0)

    def _save(self, quiet: float, *, running: bool = True) -> Result | None:
        """The files of a model that never gets Ready may be the very reason, so they are held back."""
        if not self._trusted:
            if not quiet:  # Otherwise the latest reply will do, as another comes soon.
                self._reporter.send()
            reply = self._reporter.reply
            self._trusted = bool(reply and reply.was_ready)
            if not self._trusted and (reply or not self._saver.due(quiet := _LONG_QUIET)):
                return None
        vllm_notes.write_hashes(self._cache.root.path)
        self._judge_usage()
        result = self._saver.save(quiet, running=running)
        save = Save(os.urandom(8).hex(), time.time(), result)
        self._reporter.saves.append(save)
        if result.status != "skipped" or result.reason:
            container.leave(save)
            container.log("save", result)
        return result

    def _judge_usage(self) -> None:
        usage = None if self._start_up.due and not self._config.await_ready else self._usage
        with suppress(OSError, CacheError):  # No reason to go without the save.
            if usage and (found := usage.recompiled()):
                self._tell(Reason.RECOMPILED, found)
                usage = None
        self._usage = None if self._config.await_ready and self._trusted else usage

    def _tell(self, reason: str, message: str) -> None:
        notice = Notice(os.urandom(8).hex(), reason, message[:1000])
        container.log("notice", notice)
        self._reporter.notices.append(notice)
        self._usage = None  # After a cold attempt, nothing that was restored is left to judge.
        self._saver.forget()

    def _report_if_due(self) -> None:
        if (self._reporter.has_news or self._survey.due or self._ask.due) and not self._reporter.is_resting:
            self._report(survey=self._survey.due or bool(self._reporter.saves))

    def _report(self, survey: bool = False) -> None:
        figures = None
        if survey:
            self._survey.set(_SURVEY_EVERY)
            with suppress(CacheError):
                figures = Deadline("listing", _LISTING_TIMEOUT).run(lambda: upkeep.survey(self._cache.backend))
                self._markers.update(figures.markers)
        self._reporter.send(figures)
        if reply := self._reporter.reply:
            self._ask.set(0 if self._healer.on_trial else reply.ask_again_in)
            if reply.marker and reply.marker not in self._markers:
                self._markers.add(reply.marker)
                self._survey.set(0)
            self._healer.heed(reply.health)
        elif survey:
            self._survey.set(_SURVEY_EVERY / 5)

    def _follow_if_due(self) -> None:
        if self._follower and self._follow.due and not (self._draining or self._healer.stays_cold):
            self._follow.set(follow.INTERVAL)
            if (result := self._follower.pick_up()).status != "skipped":
                container.log("share", result)
            if result.files:
                self._reporter.picked_up = PickUp(time.time(), result.generation)

    def _renew_if_due(self) -> None:
        """Tells retention that the key is in use, and has the next look put back whatever the store has lost."""
        if self._renew.due and not self._cache.read_only:
            self._renew.set(_RENEW_EVERY)
            self._saver.forget()
            shelf = self._cache.shelf
            Deadline("listing", _LISTING_TIMEOUT).run(lambda: shelf.mark_used(shelf.view()))
