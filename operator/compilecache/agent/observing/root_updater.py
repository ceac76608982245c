"""Keeps a pod's cache root in line with its key: hides what no longer holds, and brings what does."""

import math
import os
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from compilecache.agent.container import Log
from compilecache.agent.observing import handover, waiting
from compilecache.agent.observing.key_state import KeyState
from compilecache.engine import seed
from compilecache.engine.cache import Cache, failure
from compilecache.engine.load import Load
from compilecache.engine.root import moves
from compilecache.keys.key import UNKNOWN, labels_of
from compilecache.keys.reuse import Difference, difference, refusal
from compilecache.protocol.outcomes import CacheError, Result
from compilecache.protocol.ranks import LATEST_WORD

_TOO_LATE = "the model may have begun to compile before they were confirmed"


class RootUpdater:
    """Call it under the tracker's lock, whose state it shares."""

    def __init__(self, cache: Cache, state: KeyState, log: Log, may_load: Callable[[], bool]) -> None:
        self._unobserved, self._root = cache, cache.root
        self._state, self._log, self._may_load = state, log, may_load
        self._hide_again: Callable[[], bool] | None = None  # Once the root's lock is free.
        self._has_handover_failed = False
        with suppress(OSError, CacheError), cache.root.locked(0):
            moves.finish_killed_loads(cache.root)  # Now, since by the next load the key may be another.

    @property
    def cache(self) -> Cache:
        return self._unobserved.with_key(self._unobserved.key.with_observed(self._state.observed))

    @property
    def is_handover_due(self) -> bool:
        return handover.is_due(self._root, self._state.start)

    def forget_the_last_start(self) -> None:
        self._hide_again, self._has_handover_failed = None, False

    def try_again(self) -> None:
        if self._hide_again:
            with suppress(CacheError), self._root.locked(0):
                self._hide_again()
                self._hide_again = None
        if self._has_handover_failed or handover.is_under_way(self._root):  # The latter, after a kill.
            self.hand_over()
            self.settle_if_known()

    def hide(self, differs: Difference, *, keep: bool, spares_what_was_read: bool) -> None:
        """Hides at once, since the model may be about to look. A save may hold the lock for minutes."""
        cache = self.cache

        def hide() -> bool:
            return waiting.hide(
                cache,
                lambda unit: refusal(unit, unit.rule, differs, cache.policy),
                math.inf if self._is_out_of_the_models_reach else self._state.start.at,
                keep_in=cache.root.waiting if keep else b"",
                spares_what_was_read=spares_what_was_read,
            )

        try:
            with cache.root.locked(0):
                has_lost_files = hide()
        except CacheError:
            has_lost_files = hide()
            # It may also have been a pick-up, which brings more.
            if spares_what_was_read:  # Then nothing of the kind is saved, and the other ranks must hear of it at once.
                self._hide_again = hide
            else:
                with cache.root.locked(cache.settings.save_timeout):
                    has_lost_files |= hide()
        if has_lost_files:
            self._have_them_loaded_again()

    def hand_over(self) -> None:
        """If it fails, the model goes on with its empty root until another try works."""
        try:
            if not handover.hand_over(self.cache, self._state.start, is_late=self._ranks_may_be_looking):
                self._have_them_loaded_again()
            self._has_handover_failed = False
        except (OSError, CacheError) as error:
            if not self._has_handover_failed:
                self._log("error", failure(error))
            self._has_handover_failed = True

    def settle_if_known(self) -> None:
        is_open = self._state.observed != self._state.held or os.path.isdir(self._root.waiting)
        if is_open and not (self.cache.key.pending or self.is_handover_due):
            self._settle()

    def give_up(self) -> None:
        """Records that the files have waited in vain, if they still wait."""
        state = self._state
        if state.expected and state.expected.waiting and not state.outcome:
            self._conclude(state.expected.in_vain(f"this was not known in time: {labels_of(self.cache.key.pending)}"))

    def _settle(self) -> None:
        """Releases the waiting files, now that the key is known. If they were another variant's, it loads."""
        cache, state = self.cache, self._state
        expected, is_as_expected = state.expected, state.observed == state.held
        policy = structs.replace(
            cache.policy, has_other_ranks=cache.key.in_group, is_compiling=self._ranks_may_be_looking
        )
        with cache.root.locked(cache.settings.save_timeout):
            released = waiting.release(cache, difference(cache.key, cache.key.with_observed(state.held)), policy)
            with suppress(OSError):
                seed.link_seeds(cache)
        state.held, state.expected = state.observed, None
        state.write(cache.root)
        if expected and expected.status == "error":
            return
        is_late = released.is_late
        result = expected if is_as_expected and (released.is_whole or is_late) else None
        if self._may_load() and not is_as_expected:
            result = Load(cache, beside_a_model=True, is_compiling=is_late).run()
            is_late = is_late or (result.is_a_hit and waiting.has_built(cache))
        if result or expected:
            result = result or Result("miss", cache.key.of_rank.id, message="what was restored was for other factors")
            is_in_vain = is_late and result.status == "loaded"
            self._conclude(result.in_vain(_TOO_LATE) if is_in_vain else structs.replace(result, waiting=0))

    @property
    def _is_out_of_the_models_reach(self) -> bool:
        """Then no file in our root is this start's, whatever its time says."""
        return self.is_handover_due and not handover.is_under_way(self._root)

    @property
    def _ranks_may_be_looking(self) -> bool:
        """Whether a graph might now reach only some ranks of the container. One that traces has written no file yet."""
        cache, state = self.cache, self._state
        is_under_way = state.has_started and cache.clock.now() - state.start.at > LATEST_WORD
        return cache.policy.runs_several_ranks and is_under_way

    def _have_them_loaded_again(self) -> None:
        self._state.held = self._state.held | {"*": UNKNOWN}

    def _conclude(self, outcome: Result) -> None:
        self._state.outcome = outcome
        self._state.write(self._root)
        self._log("load", outcome)
