"""A pod's part in self-healing: one cold attempt, and what follows. The operator says how the model is doing."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.load import load
from compilecache.agent.root import remove_tree
from compilecache.api.agent import Healing, Health, PodConfig
from compilecache.cache.frameworks import FRAMEWORKS, TEMP
from compilecache.support.text import read_text

_LONGEST_TRIAL = 3600.0  # Nothing is saved during one, so it must end even if the operator never answers.


class _Trial(Struct):
    failures: int = 0  # Of the model, before its cold attempt.
    began: float = 0
    over: bool = False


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

    def heed(self, health: Health) -> None:
        if not self._trial and health.set_aside:
            # A rank that is still running has yet to fail with the rest of its group.
            self._record(_Trial(health.failures + (not health.is_down), time.time()))
            self._set_aside()
            self._tell(Healing.SET_ASIDE, "the model keeps failing, so its cache was set aside for a cold attempt")
        elif self._trial and self.on_trial:
            if health.failures > self._trial.failures:
                self._record(_Trial(over=True))
                load(self._cache)
                self._tell(Healing.CACHE_KEPT, "the cold attempt failed too, so the cache is not the cause")
            elif health.works and health.failures == self._trial.failures:
                self._condemn(health.bad_generation)
                self._record(_Trial(over=True))

    def _condemn(self, generation: int) -> None:
        if not generation or self._cache.read_only:
            why = "this pod may not write to the store" if generation else "other pods run well on the stored cache"
            self._tell(Healing.CACHE_KEPT, f"the cold attempt worked, but {why}")
            return
        Deadline("quarantine", self._cache.load_timeout).run(lambda: self._cache.shelf.start_generation(generation + 1))
        self._tell(
            Healing.QUARANTINED, f"the cold attempt worked, so its files replace generation {generation} for all"
        )

    def _set_aside(self) -> None:
        """The store still has them. Keeping a second copy here could get the pod evicted for its disk use."""
        root = self._cache.root
        with root.locked(self._cache.load_timeout):
            root.write_ledger(self._cache.ledger_scope, {})
            for name in (*FRAMEWORKS, *self._config.folders):
                remove_tree(b"%s/%s" % (root.path, name.encode()), keep_top=True)
            temp = b"%s/%s" % (root.path, TEMP.name.encode())
            with suppress(OSError):
                for folder in (name for name in os.listdir(temp) if name.startswith(b"torchinductor_")):
                    remove_tree(b"%s/%s/precompiled_headers" % (temp, folder), keep_top=True)

    def _record(self, trial: _Trial) -> None:
        self._trial = trial
        with suppress(OSError), open(self._path, "wb") as file:
            file.write(msgspec.json.encode(trial))
