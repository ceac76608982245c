"""What the leader has heard from sidecars. A new leader learns it again, since every report repeats it."""

from msgspec import Struct, structs

from compilecache.api.status import Keeper, SilentSidecars
from compilecache.injection.summary import Pod
from compilecache.protocol.outcomes import Result
from compilecache.protocol.reports import HealingProgress, Order, PickUp, Report

PASSED_ON_EVERY = 120.0  # A follower passes on a report that holds nothing new this often.
_FIRST_REPORT_WITHIN, _NEXT_REPORT_WITHIN = 60.0, 300.0
_NAMED = 50
_OUTCOME_WITHIN = 90.0  # Of files that wait. A sidecar gives up after 30 seconds, and reports once a minute at least.


class _Heard(Struct):
    at: float
    picked_up: PickUp | None
    loaded: Result | None
    store_changes: int
    can_keep: bool
    withheld: str
    unused: str


class Sidecars:
    def __init__(self, now: float) -> None:
        self._listening_since = now
        self._heard: dict[str, _Heard] = {}  # By the pod's uid.
        self.progress: dict[str, HealingProgress] = {}

    def record(self, pod: Pod, report: Report, now: float) -> None:
        self._heard[pod.uid] = _Heard(
            now, report.picked_up, report.loaded, report.store_changes, report.can_keep, report.withheld, report.unused
        )
        if report.healing:
            self.progress[pod.uid] = report.healing
        elif pod.skips_load:
            self.progress.setdefault(pod.uid, HealingProgress(Order.SET_ASIDE, now))

    def tells_of_a_change(self, pod: Pod, report: Report) -> bool:
        """Whether the pod has changed the store since its last report. Call it before `record`."""
        return report.store_changes != (heard.store_changes if (heard := self._heard.get(pod.uid)) else 0)

    def could_keep(self, pods: list[Pod], present: Keeper | None, now: float) -> list[Pod]:
        """Returns the pods that report, and can list the store. A new leader takes the present keeper on trust."""

        def could(pod: Pod) -> bool:
            if heard := self._heard.get(pod.uid):
                return heard.can_keep and now - heard.at <= _NEXT_REPORT_WITHIN
            return bool(present and present.uid == pod.uid) and now - self._listening_since <= _NEXT_REPORT_WITHIN

        return [pod for pod in pods if not pod.finished and could(pod)]

    def withheld(self, pods: list[Pod]) -> dict[str, str]:
        heard = {pod.name: self._heard[pod.uid] for pod in pods if pod.uid in self._heard}
        return {name: each.withheld for name, each in heard.items() if each.withheld}

    def unused(self, pods: list[Pod]) -> dict[str, str]:
        heard = {pod.name: self._heard[pod.uid] for pod in pods if pod.uid in self._heard}
        return {name: each.unused for name, each in heard.items() if each.unused}

    def forget(self, uid: str) -> None:
        self._heard.pop(uid, None)
        self.progress.pop(uid, None)

    def with_outcome(self, pod: Pod) -> Pod:
        """Returns the pod with what its load has come to, if that was decided after its loader had ended."""
        if (heard := self._heard.get(pod.uid)) and heard.withheld:
            pod = structs.replace(pod, went_without_graphs=True)
        if not pod.load or (pod.last_save and pod.last_save.loaded):
            return pod
        if heard and heard.loaded:
            return structs.replace(pod, load=heard.loaded)
        return _in_vain(pod) if pod.finished and pod.model.started_at else pod

    def with_overdue_outcome(self, pod: Pod, now: float) -> Pod:
        """As `with_outcome`. If a running model's sidecar has told of none for long, its files have waited in vain."""
        pod = self.with_outcome(pod)
        is_overdue = pod.model.started_at and now - max(pod.model.started_at, self._listening_since) > _OUTCOME_WITHIN
        return _in_vain(pod) if is_overdue else pod

    def may_have_told_another_leader(self, pod: Pod) -> bool:
        """Whether a pod's files wait only for all that this leader has heard."""
        is_older = 0 < pod.model.started_at < self._listening_since
        return bool(pod.load and pod.load.waiting) and is_older and pod.uid not in self._heard

    def with_picked_up_files(self, pod: Pod) -> Pod:
        """Returns the pod as healing sees it: one that has picked files up counts as having loaded them then."""
        if not (pod.load and (heard := self._heard.get(pod.uid)) and (picked_up := heard.picked_up)):
            return pod
        contents = f"at {picked_up.at:.0f}"
        load = Result(
            "loaded", pod.load.key, generation=picked_up.generation, contents=contents, variant=pod.load.variant
        )
        return structs.replace(pod, load=load, loaded_at=min(max(picked_up.at, pod.loaded_at), heard.at))

    def silent(self, pods: list[Pod], earlier: SilentSidecars | None, now: float) -> SilentSidecars | None:
        def is_silent(pod: Pod) -> bool:
            if heard := self._heard.get(pod.uid):
                return now - heard.at > _NEXT_REPORT_WITHIN
            if pod.sidecar_since >= self._listening_since:
                return now - pod.sidecar_since > _FIRST_REPORT_WITHIN
            return bool(earlier and pod.name in earlier.pods) or now - self._listening_since > _NEXT_REPORT_WITHIN

        found = sorted(pod.name for pod in pods if pod.sidecar_since and not pod.leaving and is_silent(pod))
        return SilentSidecars(count=len(found), pods=tuple(found[:_NAMED])) if found else None


def _in_vain(pod: Pod) -> Pod:
    if not (pod.load and pod.load.waiting):
        return pod
    return structs.replace(pod, load=pod.load.in_vain("its sidecar has never told of using them"))
