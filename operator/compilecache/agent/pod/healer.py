"""A pod's part in self-healing: one cold attempt, and what follows. The operator says how the model is doing."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.clear import remove_caches
from compilecache.agent.pod.follow import Follower
from compilecache.agent.selection import is_quiet
from compilecache.api.agent import Healing, Health, PodConfig
from compilecache.cache.scan import scan
from compilecache.support.text import read_text

_LONGEST_TRIAL = 3600.0  # Nothing is saved during one, so it must end even if the operator never answers.


class _Trial(Struct):
    failures: int = 0  # Of the model, before its cold attempt.
    began: float = 0
    over: bool = False
    stays_cold: bool = False  # It took a cold attempt to work, and the store still has the files that it failed on.


class Healer:
    def __init__(self, config: PodConfig, cache: Cache, tell: Callable[[Healing, str], None]) -> None:
        self._config = config
        self._cache = cache
        self._tell = tell
        self._path = os.fsdecode(cache.root.state) + "/trial"
        self._trial = _Trial(began=time.time()) if config.on_trial else None
        with suppress(ValueError):
            self._trial = msgspec.json.decode(read_text(self._path), type=_Trial)

    @property
    def on_trial(self) -> bool:
        return bool(self._trial and not self._trial.over and time.time() - self._trial.began < _LONGEST_TRIAL)

    @property
    def stays_cold(self) -> bool:
        return self.on_trial or bool(self._trial and self._trial.stays_cold)

    def heed(self, health: Health) -> None:
        if not self._trial and health.set_aside:
            # A rank that is still running has yet to fail with the rest of its group.
            self._record(_Trial(health.failures + (not health.is_down), time.time()))
            self._set_aside()
            self._tell(Healing.SET_ASIDE, "the model keeps failing, so its cache was set aside for a cold attempt")
        elif self._trial and self.on_trial:
            if health.failures > self._trial.failures:
                self._record(_Trial(over=True))
                Follower(self._cache).pick_up()  # Not a load, since the model may be running again.
                self._tell(Healing.CACHE_KEPT, "the cold attempt failed too, so the cache is not the cause")
            elif health.works and health.failures == self._trial.failures and self._is_past_compiling(health):
                self._record(_Trial(over=True, stays_cold=not self._condemn(health.bad_generation)))

    def _is_past_compiling(self, health: Health) -> bool:
        if self._config.await_ready or not health.quiet_needed:
            return True
        units = [unit for unit in scan(self._cache.root.path, self._cache.exclude).units.values() if unit.files]
        return bool(units) and all(is_quiet(unit, time.time_ns(), health.quiet_needed) for unit in units)

    def _condemn(self, generation: int) -> bool:
        if not generation or self._cache.read_only:
            why = "this pod may not write to the store" if generation else "other pods run well on the stored cache"
            self._tell(Healing.CACHE_KEPT, f"the cold attempt worked, but {why}")
            return False
        Deadline("quarantine", self._cache.load_timeout).run(lambda: self._cache.shelf.start_generation(generation + 1))
        self._tell(
            Healing.QUARANTINED, f"the cold attempt worked, so its files replace generation {generation} for all"
        )
        return True

    def _set_aside(self) -> None:
        """The store still has them. Keeping a second copy here could get the pod evicted for its disk use."""
        root = self._cache.root
        with root.locked(self._cache.load_timeout):
            root.write_ledger(self._cache.ledger_scope, {})
            remove_caches(root, keep_folders=True)

    def _record(self, trial: _Trial) -> None:
        self._trial = trial
        with suppress(OSError), open(self._path, "wb") as file:
            file.write(msgspec.json.encode(trial))
