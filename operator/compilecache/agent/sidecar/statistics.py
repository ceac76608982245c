"""What the cache did for a pod: counts for its log, a note for its key, and the key's cold time for the operator."""

import os
from contextlib import suppress

from compilecache.agent import container
from compilecache.agent.container import Log
from compilecache.agent.sidecar import estimate, recompiles
from compilecache.agent.sidecar.reporter import Reporter
from compilecache.agent.sidecar.results import Results
from compilecache.agent.sidecar.unused import unused_folders
from compilecache.api.status import Reason
from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.save.publishing import WorkloadState
from compilecache.keys.hardware import describe_hardware
from compilecache.protocol.outcomes import CacheError, KeyNote, Result, ResultCount
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.reports import Counts, Notice
from compilecache.store import notes
from compilecache.support.clock import Timer
from compilecache.support.text import printable

# Seconds between counts. They run on a timer, since nothing tells us when the model reads a file.
_FIRST_PAUSE, _LONGEST_PAUSE = 15.0, 900.0
_FIRST_REQUEST_WITHIN = 60.0  # Some models compile only then.
_NOTE_TIMEOUT, _NOTE_AGAIN_AFTER = 5.0, 300.0


class Statistics:
    def __init__(self, config: PodConfig, cache: Cache, loaded: Result | None, reporter: Reporter, log: Log) -> None:
        self._config, self._cache, self._reporter, self._log = config, cache, reporter, log
        self._loaded_at = container.loaded_at(cache)
        self._results = Results(cache, self._loaded_at)
        self._counts: list[ResultCount] | None = None
        self._next_count, self._pause = Timer(cache.clock), _FIRST_PAUSE
        self._has_recompiled = False
        self.unused = ""  # Which of our folders the model has passed by.
        self._worked_since: float | None = None
        self._seconds: float | None = None  # The pod's time to Ready.
        self._own_compiling: float | None = None  # In its place, of a warm pod without a probe.
        # Exists once the cold time has been reported, also after a restart of the sidecar.
        self._counted_flag = cache.root.state + b"/start-settled"
        self._next_note = Timer(cache.clock)
        self.loaded(loaded)

    def loaded(self, result: Result | None) -> None:
        """Takes the result of the load. Call it before the first save that follows."""
        self._may_recompile = bool(result and result.status == "loaded" and not result.waiting)
        self._note_is_outdated = self._is_warm = bool(result and result.is_a_hit)
        self._is_cold = not (result and result.status == "loaded")
        self._load_seconds = result.seconds if result else 0
        self._lost_seconds = result.seconds if result and result.status == "error" else 0
        self._next_count.set(0)

    @property
    def awaits_the_start(self) -> bool:
        """Whether the time to Ready is still to be learned.

        Without a probe it means nothing, and is never asked for.
        """
        return self._config.await_ready and self._seconds is None and not os.path.exists(self._counted_flag)

    def started_after(self, seconds: float | None) -> None:
        if seconds is not None and self.awaits_the_start:
            self._seconds, self._note_is_outdated = round(min(seconds, 1e6), 1), True
            self._next_count.set(0)

    def saved(self, result: Result) -> None:
        if result.status == "saved":
            self._note_is_outdated = True
            self._next_count.set(0)

    def forget_the_load(self) -> None:
        """Stops checking for recompiles. After a cold attempt, nothing that was restored is left."""
        self._may_recompile = False

    def check_for_recompiles(self, workload: WorkloadState, has_had_time_to_start: bool) -> None:
        """Reports a framework that has compiled again what it was given. Call it before each save."""
        if has_had_time_to_start and not self._config.await_ready:
            self._may_recompile = False
        with suppress(OSError, CacheError):  # No reason to go without the save.
            if self._may_recompile and (found := recompiles.recompiled(self._cache.root.path, self._results.survey())):
                self._log("notice", Notice(Reason.RECOMPILED, found[:1000]))
                self._reporter.recompiled = found[:1000]
                self._may_recompile, self._has_recompiled = False, True
        if workload == WorkloadState.WORKS:
            self._may_recompile = False

    def update(self, workload: WorkloadState, has_had_time_to_start: bool) -> bool:
        """Logs the counts and writes the key's note, if either is due. Returns whether the note may have changed."""
        if self._worked_since is None and (workload == WorkloadState.WORKS or has_had_time_to_start):
            self._worked_since = self._cache.clock.monotonic() if workload != WorkloadState.UNPROVEN else None
        if self._next_count.due:
            self._next_count.set(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            since = self._worked_since
            self._count(has_worked=since is not None and self._cache.clock.monotonic() - since > _FIRST_REQUEST_WITHIN)
        self._begin_the_estimate(has_had_time_to_start)
        if not (self._note_is_outdated and self._next_note.due) or workload == WorkloadState.UNPROVEN:
            return False
        if self._seconds is not None:  # A pod that recompiled has saved no time, and no save may have checked that yet.
            self.check_for_recompiles(workload, has_had_time_to_start)
        return self._write_the_note()

    def close(self, workload: WorkloadState) -> bool:
        """As `update`, for the last time."""
        self._count(has_worked=workload in (WorkloadState.WORKS, WorkloadState.UNCHECKED))
        self._begin_the_estimate(has_started=True)
        return self._note_is_outdated and self._write_the_note()

    def _begin_the_estimate(self, has_started: bool) -> None:
        """Without a probe, what a warm pod has saved is estimated once its start is surely over."""
        if has_started and self._is_warm and not self._config.await_ready and self._own_compiling is None:
            self._own_compiling, self._note_is_outdated = self._compile_seconds(), True

    def _compile_seconds(self) -> float:
        with suppress(OSError, CacheError):
            return estimate.compile_seconds(self._cache.root.path, self._results.survey(), self._loaded_at)
        return 0

    def _count(self, has_worked: bool) -> None:
        with suppress(OSError, CacheError):
            survey = self._results.survey()
            if (counts := survey.counts()) != self._counts:
                self._counts = counts
                self._log("counts", Counts(counts))
            unused = unused_folders(self._config, self._cache, survey.given + survey.others) if has_worked else ""
            if unused != self.unused:
                self._log("notice", Notice(Reason.NOT_CACHED, unused))
            self._reporter.has_a_notice |= unused != self.unused
            self.unused = unused

    def _write_the_note(self) -> bool:
        cache = self._cache

        def write() -> KeyNote:
            items = cache.listing()
            if not cache.settings.read_only:
                with suppress(CacheError):  # If the note cannot be written, its cold time can still be read.
                    return notes.add(cache.backend, items, self._own_note())
            return notes.read(cache.backend, items)

        try:
            note = Deadline("note", _NOTE_TIMEOUT, cache.clock).run(write)
        except CacheError:  # Loads and saves report what is wrong with the store.
            self._next_note.set(_NOTE_AGAIN_AFTER)
            return False
        self._note_is_outdated = False
        if (self._seconds, self._own_compiling) != (None, None) and not os.path.exists(self._counted_flag):
            os.mkdir(self._counted_flag)
            if self._has_saved_time:
                self._report_the_saving(note)
        return not cache.settings.read_only

    def _report_the_saving(self, note: KeyNote) -> None:
        if self._own_compiling is None:
            self._reporter.cold_seconds = note.cold_seconds
        elif note.compile_seconds and self._has_used_its_cache:
            self._reporter.estimated_saving = max(0, note.compile_seconds - self._own_compiling - self._load_seconds)

    @property
    def _has_used_its_cache(self) -> bool:
        """False if the node shows that it has read nothing, as when it failed or was stopped early."""
        return any(count.used != 0 for count in self._counts or ())

    @property
    def _has_saved_time(self) -> bool:
        return self._is_warm and not self._has_recompiled

    def _own_note(self) -> KeyNote:
        config = self._config
        return KeyNote(
            (printable(config.workload, 300),) if config.workload else (),
            printable(config.image, 300),
            printable(describe_hardware(self._cache.key.factors, "/"), 300),
            cold_seconds=None if self._is_warm or self._seconds is None else max(0, self._seconds - self._lost_seconds),
            warm_seconds=self._seconds if self._has_saved_time else None,
            compile_seconds=self._compile_seconds() if self._is_cold and not config.await_ready else None,
        )
