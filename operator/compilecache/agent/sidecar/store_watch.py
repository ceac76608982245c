"""What a sidecar tells of its store. Every one reads the store's marker. Only the keeper lists all keys."""

from contextlib import suppress

from msgspec import structs

from compilecache.engine.cache import Cache, Deadline
from compilecache.protocol.outcomes import CacheError, StoreFigures
from compilecache.protocol.reports import Keep, Reply, Report
from compilecache.store import identity, names, upkeep
from compilecache.store.figures import figures_of
from compilecache.support.clock import Timer
from compilecache.support.threads import InBackground, Task

_MARKER_TIMEOUT = 30.0
_SHORTEST_REST, _SHARE_OF_THE_TIME = 1.0, 0.05  # Between the keeper's listings.
_AGAIN_AFTER_A_FAILURE = 60.0


class StoreWatch:
    def __init__(self, cache: Cache, in_background: InBackground) -> None:
        self._cache, self._in_background = cache, in_background
        self._own_changes = self._reported_changes = 0
        self._markers: set[str] = set()  # Those that we have seen, or have looked for in vain.
        self._next_marker, self._next_listing = Timer(cache.clock), Timer(cache.clock)
        self._rest, self._unable = Timer(cache.clock), Timer(cache.clock)
        self._duty: Keep | None = None  # None unless the latest answer made this pod the keeper.
        self._listing: Task[object] | None = None
        self._found: tuple[StoreFigures, float] | None = None  # With the time at which their listing began.

    @property
    def has_news(self) -> bool:
        return bool(self._found) or self._own_changes != self._reported_changes

    @property
    def is_marker_due(self) -> bool:
        return self._next_marker.due

    def changed(self) -> None:
        """Notes that this pod has changed the store."""
        self._own_changes += 1
        self._next_listing.set(0)
        self._next_marker.set(0)  # It may have been the first saver.

    def step(self) -> None:
        is_idle = not self._listing or self._listing.wait(0)
        if self._duty and is_idle and self._next_listing.due and self._rest.due:
            self._listing = self._in_background(self._keep)

    def finish(self) -> None:
        """Looks after the store once more, if this pod is the keeper and that is due."""
        if self._listing:
            self._listing.wait()
        if self._duty and self._next_listing.due:
            self._keep()

    def added_to(self, report: Report) -> Report:
        """Adds our news. Figures are sent only once, since a helper pod may report newer ones meanwhile."""
        report = structs.replace(report, store_changes=self._own_changes, can_keep=self._unable.due)
        if self._next_marker.due and not report.is_leaving:
            report = structs.replace(report, markers=self._read_markers())
        if found := self._found:
            self._found = None
            report = structs.replace(report, store=found[0], store_age=self._cache.clock.monotonic() - found[1])
        return report

    def hear(self, report: Report, reply: Reply | None) -> None:
        if reply and reply.recorded:
            self._reported_changes = report.store_changes
        else:
            for was_sent, timer in ((report.store, self._next_listing), (report.markers, self._next_marker)):
                if was_sent:
                    timer.set(min(timer.remaining, _AGAIN_AFTER_A_FAILURE))
        if reply and reply.marker and reply.marker not in self._markers:
            self._markers.add(reply.marker)
            self._next_marker.set(0)
        if (duty := reply.keep if reply else None) != self._duty:
            self._duty = duty
            self._next_listing.set(0)

    def _read_markers(self) -> tuple[str, ...]:
        self._next_marker.set(upkeep.LIST_ALL_EVERY)
        with suppress(CacheError):
            deadline = Deadline("listing", _MARKER_TIMEOUT, self._cache.clock)
            self._markers.update(markers := deadline.run(lambda: identity.read(self._cache.backend)))
            return markers
        return ()

    def _keep(self) -> None:
        clock = self._cache.clock
        began = clock.monotonic()
        self._next_listing.set(upkeep.LIST_ALL_EVERY)
        try:
            self._found = Deadline("upkeep", self._cache.settings.save_timeout, clock).run(self._figures), began
        except (CacheError, MemoryError):  # Loads and saves report what is wrong with the store.
            self._unable.set(_AGAIN_AFTER_A_FAILURE)
        self._rest.set(max(_SHORTEST_REST, (clock.monotonic() - began) / _SHARE_OF_THE_TIME))

    def _figures(self) -> StoreFigures:
        backend, limits = self._cache.backend, self._duty.retention if self._duty else None
        with suppress(CacheError):  # A store that allows no deletes can still be measured.
            if limits and not self._cache.settings.read_only:
                return figures_of(backend, upkeep.keep_store(backend, limits, self._cache.clock.now()))
        return figures_of(backend, names.everything(backend))
