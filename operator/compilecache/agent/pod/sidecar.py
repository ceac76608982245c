"""The sidecar saves new files once they have gone quiet, again at preStop, and last on SIGTERM."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from compilecache.agent import ranks
from compilecache.agent.cache import Cache, Deadline, failure
from compilecache.agent.life_cycle import LifeCycle
from compilecache.agent.pod import connection, container, drain, follow, vllm_notes
from compilecache.agent.pod.account import Account
from compilecache.agent.pod.demotion import is_in_the_way
from compilecache.agent.pod.healer import Healer
from compilecache.agent.pod.reporter import Log, Note, Post, Reporter
from compilecache.agent.publishing import Moment, Workload
from compilecache.agent.save import tidy
from compilecache.api.agent import PickUp, PodConfig, Reply, Report, Save
from compilecache.api.outcomes import CacheError, Result, StoreFigures, Trouble
from compilecache.cache.rank import may_be_alone
from compilecache.store import upkeep
from compilecache.support.clock import Timer
from compilecache.support.heap import release_freed_memory
from compilecache.support.threads import Task

T = TypeVar("T")

_TICK = 1.0
_SURVEY_EVERY, _RENEW_EVERY = 300.0, 3600.0
_START_UP = 900.0  # Of a model with no probe to say so. What it compiles later is taken for new work.
_LISTING_TIMEOUT = 30.0
_TIME_TO_FINISH = 120.0  # A hung store must not hold on to the pod's GPU for a long grace period.
_TIME_TO_TIDY, _TIME_FOR_AN_ANSWER = 10.0, 5.0


class Outside(Struct, frozen=True):
    """How a sidecar reaches beyond its cache."""

    post: Post = connection.post
    log: Log = container.log
    leave: Callable[[Save], None] = container.leave
    in_background: Callable[[Callable[[], object]], Task[object]] = Task


def main() -> None:
    if is_in_the_way():
        return
    config, cache = container.set_up(until_the_end=True)
    sidecar = Sidecar(config, cache, container.load_result(), Outside())
    container.log("start", Note(f"key {cache.key.of_rank.id}"))
    with sidecar.life.compiling():
        drain.listen(sidecar.drain)
        Task(sidecar.keep_working)
        signal.sigwait({signal.SIGTERM})
        Task(sidecar.finish).wait(_TIME_TO_FINISH)


class Sidecar:
    def __init__(self, config: PodConfig, cache: Cache, loaded: Result | None, outside: Outside) -> None:
        clock = cache.clock
        self.life = LifeCycle(cache)
        self._config = config
        self._cache = cache
        self._outside = outside
        self._reporter = Reporter(outside.post, outside.log, clock)
        self._healer = Healer(config, cache)
        shares = config.live_sharing and (not cache.key.in_group or may_be_alone(cache.key.factors["rank"]))
        self._follower = follow.Follower(cache) if shares else None
        self._is_starting_as_a_rank = cache.key.in_group and not cache.read_only
        self._picked_up: PickUp | None = None
        self._account = Account(config, cache, loaded, self._reporter, outside.log)
        self._turn = threading.Lock()
        self._moment = Moment.RUNNING
        self._markers: set[str] = set()  # Seen, or looked for in vain.
        self._tidying: Task[object] | None = None
        self._next_look, self._next_survey, self._next_report = Timer(clock), Timer(clock), Timer(clock)
        self._next_pick_up, self._next_renewal = Timer(clock, follow.INTERVAL), Timer(clock, _RENEW_EVERY)
        self._start_up = Timer(clock, _START_UP)

    def keep_working(self) -> None:
        while True:
            self.step()
            release_freed_memory()
            self._cache.clock.sleep(_TICK)

    def step(self) -> None:
        for work in (
            self._report_if_due,
            self._save_if_due,
            self._pick_up_if_due,
            self._renew_if_due,
            self._note_the_start,
            self._keep_account,
        ):
            with self._turn:
                self._logging_errors(work)

    def drain(self) -> None:
        """For the preStop hook. The model may use up the grace period, and leave no time for `finish`."""
        self._moment = Moment.DRAINING
        with self._turn:
            if self._is_in_doubt or (self._config.is_warm_up and self._account.awaits_the_start):
                self._logging_errors(lambda: self._report(is_leaving=True))
            if not self._healer.awaits_verdict:
                self._save(Moment.DRAINING)

    def finish(self) -> None:
        self._moment = Moment.DRAINING
        self._turn.acquire()  # For good: this save is the last.
        patience = Timer(self._cache.clock, _TIME_FOR_AN_ANSWER)
        while self._is_in_doubt and not patience.due:  # The kubelet may not have told of a Job's success yet.
            self._logging_errors(lambda: self._report(is_leaving=True))
            self._cache.clock.sleep(0.5 if self._is_in_doubt else 0)
        result = self._save(Moment.ENDED)
        self._logging_errors(self._note_the_start)
        self._logging_errors(self._account.close)
        self._outside.log("end", result)
        self._outside.in_background(lambda: tidy(self._cache, result)).wait(_TIME_TO_TIDY)
        if self._reporter.has_news:
            self._report(survey=True)

    @property
    def _workload(self) -> Workload:
        return self._reporter.workload if self._config.await_ready else Workload.UNCHECKED

    @property
    def _is_in_doubt(self) -> bool:
        """Whether a fresh answer from the operator could change what we publish."""
        is_held_back = self._workload in (Workload.UNPROVEN, Workload.UNKNOWN)
        return not self._cache.read_only and (is_held_back or self._healer.awaits_verdict)

    def _logging_errors(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            self._outside.log("error", failure(error))

    def _save_if_due(self) -> None:
        moment = self._moment
        if self._healer.awaits_verdict or not (self._next_look.due or moment == Moment.DRAINING):
            return
        is_due = self.life.is_save_due(self._workload, moment)
        self._next_look.set(self.life.interval)
        if is_due:
            result = self._save(moment)
            if moment == Moment.RUNNING and (not self._tidying or self._tidying.wait(0)):
                # Beside us, so that it never holds up the last save.
                self._tidying = self._outside.in_background(lambda: self._tidy(result))

    def _tidy(self, after: Result) -> None:
        if tidy(self._cache, after):
            self._next_survey.set(0)

    def _save(self, moment: Moment) -> Result:
        if self._workload != Workload.UNPROVEN:
            vllm_notes.write_hashes(self._cache.root.path)
            self._account.judge(self._workload, self._start_up.due)
        result = self.life.save(self._workload, moment)
        self._account.saved(result)
        save = Save(os.urandom(8).hex(), self._cache.clock.now(), result)
        if moment == Moment.ENDED or result.reason != Trouble.HELD_BACK:  # Until then, it may yet be published.
            self._reporter.saves.append(save)
        if result.status != "skipped" or result.reason:
            self._outside.leave(save)
            self._outside.log("save", result)
        return result

    def _keep_account(self) -> None:
        if not self._healer.awaits_verdict and self._account.keep(self._workload, self._start_up.due):
            self._next_survey.set(0)

    def _report_if_due(self) -> None:
        reporter = self._reporter
        if (reporter.has_news or self._next_survey.due or self._next_report.due) and not reporter.is_resting:
            self._report(survey=self._next_survey.due or bool(reporter.saves))

    def _report(self, *, survey: bool = False, is_leaving: bool = False) -> None:
        started = self._cache.clock.monotonic()
        figures = self._survey() if survey else None
        report = Report(
            store=figures,
            store_age=self._cache.clock.monotonic() - started if figures else 0,
            picked_up=self._picked_up,
            healing=self._healer.progress(),
            is_leaving=is_leaving,
        )
        reply = self._reporter.send(report)
        if survey and not (reply and reply.recorded):  # Figures are not kept: other pods may report newer ones.
            self._next_survey.set(_SURVEY_EVERY / 5)
        if reply:
            self._act_on(reply)

    def _survey(self) -> StoreFigures | None:
        self._next_survey.set(_SURVEY_EVERY)
        shelf = self._cache.shelf
        with suppress(CacheError):
            figures = _with_timeout(lambda: upkeep.survey(shelf.backend, [shelf.key_id]))
            self._markers.update(figures.markers)
            return figures
        return None

    def _act_on(self, reply: Reply) -> None:
        self._account.started_after(reply.startup_seconds)
        if reply.marker and reply.marker not in self._markers:
            self._markers.add(reply.marker)
            self._next_survey.set(0)
        if obeyed := self._healer.obey(reply.order, reply.health.bad_generation):
            self._outside.log("healing", Note(f"carried out the operator's order {reply.order}"))
            self._account.forget_the_load()
            self.life.forget()
        self._next_report.set(0 if obeyed or self._healer.awaits_verdict else reply.ask_again_in)

    def _pick_up_if_due(self) -> None:
        if self._follower and self._next_pick_up.due and self._moment == Moment.RUNNING and not self._healer.stays_cold:
            self._next_pick_up.set(follow.INTERVAL)
            if self._has_other_ranks():
                self._follower = None
                return
            if (result := self._follower.pick_up()).status != "skipped":
                self._outside.log("share", result)
            if result.files:
                self._picked_up = PickUp(self._cache.clock.now(), result.generation)

    def _has_other_ranks(self) -> bool:
        return self._cache.key.in_group and not _with_timeout(lambda: ranks.Group(self._cache)).is_alone

    def _note_the_start(self) -> None:
        has_started = self._workload == Workload.WORKS or (self._workload == Workload.UNCHECKED and self._start_up.due)
        if self._is_starting_as_a_rank and has_started and not self._healer.awaits_verdict:
            self._is_starting_as_a_rank = False
            _with_timeout(lambda: ranks.record_if_without_graphs(self._cache))

    def _renew_if_due(self) -> None:
        """Tells retention that the key is in use, and has the next look put back whatever the store has lost."""
        if self._next_renewal.due and not self._cache.read_only:
            self._next_renewal.set(_RENEW_EVERY)
            self.life.forget()
            shelf = self._cache.shelf
            _with_timeout(lambda: shelf.mark_used(shelf.view()))


def _with_timeout(listing: Callable[[], T]) -> T:
    return Deadline("listing", _LISTING_TIMEOUT).run(listing)
