"""Decides when a cache is suspect and when it is guilty, from the pods of one scope: those that exist or just did."""

import time
from collections import Counter, defaultdict

from msgspec import Struct, structs

from compilecache.api.agent import Health, PickUp
from compilecache.api.outcomes import Result
from compilecache.injection.summary import Pod

_REPEATEDLY = 2
_SOON = 1800.0  # A model that ran for longer did not fail for want of a good cache.
_MEMORY = 3600.0
_JUST_STARTED = 10.0


class History:
    """Every replica sees the same pods. One that restarts forgets the deleted ones, and needs two more failures."""

    def __init__(self) -> None:
        self._scopes: dict[tuple[str, str, str], dict[str, Pod]] = defaultdict(dict)
        self._left_at: dict[str, float] = {}
        self._forgiven: dict[str, int] = {}  # A pod's failures up to the end of its last long run.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (not new or new.uid != old.uid or new.leaving):
            self._left_at.setdefault(old.uid, time.time())  # From here on, it stays as it last was.
            self._forgiven.pop(old.uid, None)
        if new and new.scope and not new.leaving:
            if new.model.failed_after >= _SOON:
                self._forgiven[new.uid] = new.model.failures
            streak = structs.replace(new.model, failures=new.model.failures - self._forgiven.get(new.uid, 0))
            self._scopes[new.namespace, new.cache, new.scope][new.uid] = structs.replace(new, model=streak)

    def forget_old(self) -> None:
        now, kept = time.time(), {}
        for scope, pods in list(self._scopes.items()):
            for uid in pods.keys() & self._left_at.keys():
                if now - self._left_at[uid] < (_MEMORY if pods[uid].model.failures or pods[uid].on_trial else 300):
                    kept[uid] = self._left_at[uid]
                else:
                    del pods[uid]
            if not pods:
                del self._scopes[scope]
        self._left_at = kept

    def scope(self, namespace: str, cache: str, scope: str) -> "Scope":
        return Scope(list(self._scopes.get((namespace, cache, scope), {}).values()), self._left_at, time.time())


class Scope(Struct, frozen=True):
    pods: list[Pod]
    left_at: dict[str, float]
    now: float

    def wants_cold_start(self) -> bool:
        """For pods that are replaced and not restarted: whether the next one is the cold attempt."""
        if not (failing := [pod for pod in self._failing() if pod.finished or pod.uid in self.left_at]):
            return False
        trials = [pod for pod in self.pods if pod.on_trial]
        if any(pod.model.failures and self.now - pod.model.failed_at < _MEMORY for pod in trials):
            return False  # The cache is innocent.
        settled = max((pod.created for pod in trials if self._works(pod)), default=0)
        failures: Counter[str] = Counter()
        for pod in failing:
            if pod.load and pod.created > settled and not self._others_run_well(pod):
                failures[pod.load.key] += pod.model.failures
        return max(failures.values(), default=0) >= _REPEATEDLY

    def health_after(self, pod: Pod, picked_up: PickUp | None) -> Health:
        """A pod that has picked files up is judged as if it had loaded them then."""
        if not (picked_up and pod.load):
            return self.health(pod)
        load = Result("loaded", pod.load.key, generation=picked_up.generation)
        pods = [structs.replace(p, load=load, loaded_at=picked_up.at) if p.uid == pod.uid else p for p in self.pods]
        return structs.replace(self, pods=pods).health(structs.replace(pod, load=load, loaded_at=picked_up.at))

    def health(self, pod: Pod) -> Health:
        is_down = not pod.model.up_since
        works = self._works(pod) and not any(
            other.model.failed_at > (pod.model.up_since or pod.loaded_at) for other in self._group_of(pod)
        )
        suspect = self._suspect(pod) if works else None
        return Health(
            failures=pod.model.failures,
            is_down=is_down,
            set_aside=not (pod.finished or pod.leaving) and self._should_set_aside(pod, is_down),
            works=works,
            quiet_needed=0 if pod.model.succeeded else _outlasting(self._last_failed_after()),
            bad_generation=suspect.load.generation if suspect and suspect.load else 0,
        )

    def ask_again_in(self, pod: Pod) -> float:
        """Files are best set aside in the ten seconds that the kubelet waits before a second restart."""
        calm_since = max(pod.loaded_at, pod.model.up_since, *(p.model.failed_at for p in [pod, *self._group_of(pod)]))
        return min(max((self.now - calm_since) / 10, 2), 60) if pod.model.up_since or not pod.model.failures else 2

    def _should_set_aside(self, pod: Pod, is_down: bool) -> bool:
        looping = [p for p in self._failing() if p.model.failures >= _REPEATEDLY and p.uid not in self.left_at]
        if pod.group is None:
            return is_down and any(other.uid == pod.uid for other in looping)
        serving = pod.model.ready and self.now - pod.model.up_since > _JUST_STARTED  # Its files may be in use.
        return not serving and any(other.group == pod.group and not self._others_run_well(other) for other in looping)

    def _suspect(self, pod: Pod) -> Pod | None:
        """The pod whose restored cache this one's cold attempt speaks against, unless others speak for it."""
        key = pod.load and pod.load.key
        earlier = (
            p for p in self.pods if p.start == "warm" and p.load and p.load.key == key and p.created <= pod.created
        )
        suspect = pod if pod.start == "warm" else max(earlier, key=_failed_and_latest, default=None)
        if not suspect or (suspect is not pod and suspect.uid not in self.left_at and self._works(suspect)):
            return None
        return None if self._others_run_well(suspect) else suspect

    def _failing(self) -> list[Pod]:
        recently = self.now - _MEMORY
        failed = (pod for pod in self.pods if pod.model.failed_at > recently and pod.model.failed_after < _SOON)
        return [pod for pod in failed if pod.start == "warm" and not self._works(pod)]

    def _works(self, pod: Pod, failed_after: float | None = None) -> bool:
        """Ready means little without a probe, so it must also outlast the attempts that failed."""
        if pod.model.succeeded or not pod.model.ready:
            return pod.model.succeeded
        needed = _outlasting(self._last_failed_after() if failed_after is None else failed_after)
        return self.left_at.get(pod.uid, self.now) - pod.model.up_since > needed

    def _last_failed_after(self) -> float:
        return max(((pod.model.failed_at, pod.model.failed_after) for pod in self.pods), default=(0, 0))[1]

    def _others_run_well(self, failed: Pod) -> bool:
        return any(
            _has_the_same_files(other, failed)
            and other.uid != failed.uid
            and other.uid not in self.left_at
            and other.model.failures < _REPEATEDLY
            and self._works(other, failed.model.failed_after)
            for other in self.pods
        )

    def _group_of(self, pod: Pod) -> list[Pod]:
        return [p for p in self.pods if pod.group is not None and p.group == pod.group and p.uid != pod.uid]


def _outlasting(failed_after: float) -> float:
    return 2 * min(failed_after, _SOON / 2) + 5


def _failed_and_latest(pod: Pod) -> tuple[bool, float]:
    return pod.model.failures > 0, pod.loaded_at


def _has_the_same_files(other: Pod, failed: Pod) -> bool:
    """Within a generation, a later load holds what an earlier one did."""
    theirs, ours = other.load or Result("miss"), failed.load or Result("miss")
    if other.start != "warm" or (theirs.key, theirs.generation) != (ours.key, ours.generation):
        return False
    return theirs.contents == ours.contents or other.loaded_at > failed.loaded_at
