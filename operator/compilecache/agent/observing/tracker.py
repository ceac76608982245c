"""Keeps a pod's key true while the pod runs.

Each start of the model may bring another image, configuration or code. What changes between two starts is UNKNOWN
until the next, since nothing tells which version the model has read.
"""

import threading
from collections.abc import Callable

from msgspec import structs

from compilecache.agent.container import Log
from compilecache.agent.observing import confirmation, starts
from compilecache.agent.observing.config_maps import Look, is_another_containers
from compilecache.agent.observing.key_state import KeyState
from compilecache.agent.observing.observer import Observer
from compilecache.agent.observing.root_updater import RootUpdater
from compilecache.agent.observing.starts import Start
from compilecache.engine import seed
from compilecache.engine.cache import Cache
from compilecache.keys.key import IMAGE_ID, PENDING, TOLD_BY_THE_OPERATOR, UNKNOWN, Key
from compilecache.keys.reuse import difference
from compilecache.protocol.outcomes import Result
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.reports import Observation, Reply
from compilecache.support.clock import Timer

_IN_VAIN_AFTER = 30.0  # Seconds since the model's start.
_READ_AT_A_START, _READ_BEFORE_A_SAVE = 0.2, 10.0
_SHORTEST_PAUSE, _SHARE_OF_THE_TIME = 1.0, 0.005  # Between reads of the ConfigMaps and volumes.


class Tracker:
    def __init__(
        self,
        config: PodConfig,
        cache: Cache,
        log: Log,
        may_load: Callable[[], bool],
        on_restart: Callable[[Cache, float], None],
    ) -> None:
        """`on_restart` gets the cache as it was until then, and the time of the new start."""
        self._config, self._cache, self._log = config, cache, log
        self.may_load, self._on_restart = may_load, on_restart
        self._clock = clock = cache.clock
        self._observer = Observer(config, clock)
        self._state = KeyState.read(cache.root) or _without_a_loader(config, cache)
        self._updater = RootUpdater(cache, self._state, log, may_load)
        self._lock = threading.RLock()
        self._read_since: float | None = None  # When the read that is under way was asked for.
        self._next_read = Timer(clock)
        self._causes: dict[str, str] = {}
        self._logged: Observation | None = None
        self._moves = 0  # Of the key. Each is counted before any file is hidden for it.

    @property
    def cache(self) -> Cache:
        return self._updater.cache

    @property
    def outcome(self) -> Result | None:
        """What the load has come to, if the loader could not know."""
        return self._state.outcome

    @property
    def is_unconfirmed(self) -> bool:
        return self._state.is_unconfirmed

    @property
    def confirmed_restarts(self) -> int:
        return self._state.restarts

    @property
    def is_reading(self) -> bool:
        """Whether the model's latest start may yet turn out to have another key, or other files."""
        return self._state.is_rereading or bool(self.cache.key.pending) or self._updater.is_handover_due

    @property
    def has_started(self) -> bool:
        return self._state.has_started

    @property
    def has_restarted(self) -> bool:
        return self._state.starts > 1

    @property
    def model_age(self) -> float:
        return max(0, self._age) if self.has_started else 0

    @property
    def is_unsettled(self) -> bool:
        """Whether the key is still expected to become known."""
        state = self._state
        is_open = state.is_unconfirmed or PENDING in state.observed.values()
        return is_open and self._age < _IN_VAIN_AFTER

    @property
    def relies_on_reports(self) -> bool:
        """Whether only the operator can tell of a restart, as in a sandbox that keeps our volume to itself."""
        return self._state.restarts >= 0 and not self._state.has_marks

    @property
    def question(self) -> float | None:
        """The time of the start that is worth asking the operator about at once, if there is one."""
        state = self._state
        return state.start.at if state.starts and state.is_unconfirmed and self.is_unsettled else None

    def step(self) -> None:
        with self._lock:
            self._notice_a_start()
            self._updater.try_again()
            if self._read_since is None and self._next_read.due:
                self._read_since = self._clock.monotonic()
            if self._read_since is not None:
                self._read(self._read_since)
            if not self.is_unsettled:
                self.give_up()

    def hear(self, reply: Reply) -> None:
        """Takes the operator's word on the image and the variables, unless it is of an earlier start."""
        with self._lock:
            self._notice_a_start()
            state, observed = self._state, self._config.observed
            if not reply.image_id or reply.started_at < int(state.start.at) or reply.restarts <= state.restarts:
                return
            has_missed_a_start = state.has_missed_a_start(reply)
            state.first_image = state.first_image or reply.image_id
            is_a_factor = observed.image == "tag" or reply.image_id != state.first_image
            told = {IMAGE_ID: reply.image_id} if is_a_factor and observed.image != "ignored" else {}
            if told and reply.image_id != state.first_image:
                seed.discard(self._cache.root)
            if has_missed_a_start:
                state.is_unconfirmed = True
                start = Start(reply.started_at, int(reply.started_at * 1e9), state.start.marks)
                self._begin(start, confirmation.awaited(observed) | told)
            versions = reply.config_map_versions
            if (doubts := confirmation.doubts(observed, state.observed, versions, is_first=state.restarts < 0)) is None:
                return
            self._causes |= dict.fromkeys(doubts, confirmation.IN_DOUBT)
            state.restarts, state.is_unconfirmed = reply.restarts, False
            self._move_to(_seen(state.observed) | told | doubts, is_of_a_new_start=True)

    def checked(self) -> Cache:
        """Looks once more, and returns the cache to save under."""
        start = self._state.start
        look = self._look(self._clock.monotonic(), _READ_BEFORE_A_SAVE)
        with self._lock:
            self._notice_a_start()
            if start == self._state.start:
                self._follow(look)
            unsure = [*self.cache.key.pending, *Key({}, look.factors).unknown]
            is_a_later_start = self.has_restarted or self._state.restarts >= 0
            if self._state.is_unconfirmed and is_a_later_start and self._config.observed.image != "ignored":
                unsure.append(IMAGE_ID)
            if self._updater.is_handover_due:  # Our root is still an earlier start's.
                unsure += self._state.observed
            key, starts_so_far = self._key(self._state.observed | dict.fromkeys(unsure, UNKNOWN)), self._state.starts
            return structs.replace(self._cache.with_key(key), is_current=lambda: self._state.starts == starts_so_far)

    def for_a_pick_up(self) -> Cache:
        """Returns a cache that brings nothing once the key has moved, since nothing would hide those files again."""
        with self._lock:
            moves_so_far = self._moves
            return structs.replace(self.cache, is_current=lambda: self._moves == moves_so_far)

    def give_up(self) -> None:
        """Records that the files have waited in vain, if they still wait."""
        with self._lock:
            if self.has_started:
                self._updater.give_up()

    def _notice_a_start(self) -> None:
        state = self._state
        for start in starts.since(str(self._cache.root), state.start):
            observed, is_first = self._config.observed, not self.has_started
            state.has_marks = True
            if not is_first:
                state.is_unconfirmed = observed.image != "ignored" or bool(observed.config_maps)
            awaited = confirmation.awaited(observed) if state.is_unconfirmed else {}
            self._begin(start, _told(state.observed) | awaited, is_first=is_first)

    def _begin(self, start: Start, told: dict[str, str], *, is_first: bool = False) -> None:
        state = self._state
        if not is_first:
            self._on_restart(self.cache, start.at)
        state.start, state.starts, state.is_rereading = start, state.starts + 1, True
        self._read_since = self._clock.monotonic()
        self._updater.forget_the_last_start()
        look = self._look(self._read_since, _READ_AT_A_START)
        if is_first:  # The loader's values stand until they are disproved. It has only just read them.
            self._updater.hand_over()
            self._follow(look)
        else:
            self._move_to(self._as_of_the_start(look) | told, is_of_a_new_start=True, is_a_restart=True)

    def _read(self, since: float) -> None:
        look = self._look(since, 0)
        self._follow(look)
        if PENDING not in look.factors.values():
            self._next_read.set(max(_SHORTEST_PAUSE, self._age / 10, self._observer.cost / _SHARE_OF_THE_TIME))
            self._read_since = None

    def _look(self, since: float, seconds: float) -> Look:
        state, look = self._state, self._observer.look(since, seconds)
        # An init container has ended, and does not run again with the model.
        look.factors |= {name: value for name, value in state.observed.items() if name.startswith("init:")}
        if self._knows_its_variables:
            look.factors = {name: value for name, value in look.factors.items() if not name.startswith("env:")}
            look.factors |= {name: value for name, value in state.observed.items() if name.startswith("env:")}
        return look

    def _as_of_the_start(self, look: Look) -> dict[str, str]:
        """Returns the factors, with UNKNOWN for those that have changed since their container's start."""
        before, start = self._state.observed, self._state.start
        changed = (name for name in {*before, *look.factors} if look.factors.get(name) != before.get(name))
        newer = [name for name in changed if is_another_containers(name) or look.changed_at.get(name, 0) > start.ctime]
        self._causes |= look.causes | dict.fromkeys(newer, "it changed while the model ran")
        return look.factors | dict.fromkeys(newer, UNKNOWN)

    def _follow(self, look: Look) -> None:
        state = self._state
        old, as_of_the_start = _seen(state.observed), self._as_of_the_start(look)
        new: dict[str, str | None] = {}
        for name in sorted(old.keys() | look.factors.keys()):
            before, now = old.get(name), look.factors.get(name)
            if now in (before, PENDING) or (now == UNKNOWN and before != PENDING and not state.is_rereading):
                new[name] = before  # A read that fails shows no change. It only keeps that one save from trusting.
            elif before == PENDING or state.is_rereading:
                new[name] = as_of_the_start.get(name)
            else:
                new[name], self._causes[name] = UNKNOWN, "it changed while the model ran"
        observed = {name: value for name, value in new.items() if value} | _told(state.observed)
        is_of_a_new_start = state.is_rereading or PENDING in state.observed.values()
        if state.is_rereading and PENDING not in look.factors.values():
            state.is_rereading = False
            state.write(self._cache.root)
        if observed != state.observed or not self._logged:
            self._move_to(observed, is_of_a_new_start=is_of_a_new_start)

    def _move_to(self, observed: dict[str, str], *, is_of_a_new_start: bool, is_a_restart: bool = False) -> None:
        state, new = self._state, self._key(observed)
        self._moves += 1
        # What was pending and is now known has not changed, unless the model has restarted since.
        old = self._key(state.observed) if is_a_restart else self._key(state.observed).assuming(new)
        is_settled = state.observed == state.held
        if (is_a_restart or old != new) and (differs := difference(new, old)).relevant:
            self._updater.hide(
                differs,
                keep=is_of_a_new_start and is_settled,
                spares_what_was_read=not is_of_a_new_start,
            )
        if is_a_restart:
            self._updater.hand_over()
        state.observed = observed
        if is_settled and not is_of_a_new_start:  # Otherwise files may still wait, and they are what they were.
            state.held = observed
        state.write(self._cache.root)
        causes = {name: self._causes[name] for name in new.unknown if name in self._causes}
        if (observation := Observation(observed, causes)) != self._logged:
            self._log("observed", observation)
            self._logged = observation
        self._updater.settle_if_known()

    @property
    def _knows_its_variables(self) -> bool:
        """No edit reaches those of a model that runs. Without marks, we cannot be sure that it has not restarted."""
        return bool(self._config.observed.config_maps) and self._state.has_marks and not self._state.is_unconfirmed

    @property
    def _age(self) -> float:
        return self._clock.now() - self._state.start.at

    def _key(self, observed: dict[str, str]) -> Key:
        return self._cache.key.with_observed(observed)


def _without_a_loader(config: PodConfig, cache: Cache) -> KeyState:
    """Returns the state after a loader that has crashed. What it may have restored is trusted for no key."""
    awaited, now = confirmation.awaited(config.observed), cache.clock.now()
    start = Start(now - 1, int(now * 1e9))
    return KeyState(awaited, dict.fromkeys(awaited, UNKNOWN), start, is_rereading=True, is_unconfirmed=bool(awaited))


def _seen(observed: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in observed.items() if name not in TOLD_BY_THE_OPERATOR}


def _told(observed: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in observed.items() if name in TOLD_BY_THE_OPERATOR}
