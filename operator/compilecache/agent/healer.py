"""A pod's part in healing: it carries out the operator's orders. On its own, it only stops waiting for one."""

import os
from contextlib import suppress

import msgspec
from msgspec import structs

from compilecache.agent.live_sharing import LiveSharing
from compilecache.agent.observing import waiting
from compilecache.engine import seed
from compilecache.engine.cache import Cache, Deadline
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.reports import HealingProgress, Order
from compilecache.support.text import decoded, read_text

_LONGEST_COLD_ATTEMPT = 3600.0  # Nothing is saved during one, so it must end even if the operator never answers.
# A replica that trails the others may repeat an earlier order, so each order follows only these.
_FOLLOWS = {
    Order.SET_ASIDE: (Order.NONE,),
    Order.STAY_COLD: (Order.SET_ASIDE,),
    Order.RESTORE: (Order.SET_ASIDE, Order.STAY_COLD),
    Order.QUARANTINE: (Order.SET_ASIDE, Order.STAY_COLD),
}


class Healer:
    def __init__(self, config: PodConfig, cache: Cache) -> None:
        self._config = config
        self._cache = cache
        self._path = os.fsdecode(cache.root.state) + "/healing"  # Progress outlives the sidecar's process there.
        first = HealingProgress(Order.SET_ASIDE, cache.clock.now()) if config.skips_load else HealingProgress()
        self._progress = decoded(read_text(self._path), HealingProgress) or first

    @property
    def awaits_verdict(self) -> bool:
        age = self._cache.clock.now() - self._progress.at
        return self._progress.done == Order.SET_ASIDE and age < _LONGEST_COLD_ATTEMPT

    @property
    def stays_cold(self) -> bool:
        """Whether nothing may be picked up, because the store may still hold the files that the model failed on."""
        return self.awaits_verdict or self._progress.done == Order.STAY_COLD

    def progress(self) -> HealingProgress:
        if self._config.await_ready or not self.awaits_verdict:
            return self._progress
        now, units = self._cache.clock.now(), self._cache.root.scan(self._cache.settings.exclude).units.values()
        quiet = min((unit.quiet_for(now) for unit in units if unit.files), default=0)
        return structs.replace(self._progress, quiet_for=quiet)

    def obey(self, cache: Cache, order: str, bad_generation: int) -> bool:
        """Carries out the order if it is new, and returns whether it did. `cache` has the key as it is now."""
        if order not in _FOLLOWS or self._progress.done not in _FOLLOWS[Order(order)]:
            return False
        if order == Order.SET_ASIDE:
            with cache.root.locked(cache.settings.load_timeout):
                cache.write_ledger({})
                # The store still has the files. A second copy here could get the pod evicted for its disk use.
                waiting.discard_all(cache)
                with suppress(OSError):
                    seed.link_seeds(cache)  # A cold pod has the seeds too.
        elif order == Order.QUARANTINE:
            deadline = Deadline("quarantine", cache.settings.load_timeout, cache.clock)
            deadline.run(lambda: cache.key_folder.start_generation(bad_generation + 1))
            cache.write_ledger({})  # Every file here is the cold attempt's own.
        elif order == Order.RESTORE:
            # Not a load, since the model may be running again. Ranks would not all pick their graphs up in time.
            LiveSharing(has_other_ranks=cache.key.in_group).pick_up(cache)
            if not cache.is_current():  # The operator repeats its order.
                return False
        self._progress = HealingProgress(Order(order), cache.clock.now())
        with suppress(OSError), open(self._path, "wb") as file:
            file.write(msgspec.json.encode(self._progress))
        return True
