"""The cases and the pods that one step of healing works on, and the room for a new case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from compilecache.api.healing import Case, Files, State
from compilecache.controller.groups import first_warm_rank
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import HealingProgress, Order
from compilecache.support.objects import seconds, timestamp

MOST_CASES = 200  # They must fit into a status. Other pods restart warm until there is room.
FAILURES_NEEDED = 2
LONG_RUN = 1800  # A model that ran for longer did not fail for want of a good cache.
# How long a pod that has served restarts warm. After that we try cold, since it may have spoilt its own files.
CREDIT_LASTS = 900.0
CASE_LASTS = 3600.0

COUNTING = (State.FAILING, State.EXCUSED, State.REPORTED)  # The pod has its files, and its failures are counted.
UNTOUCHED = (*COUNTING, State.RECOVERED)
RESTARTING_WARM = (*COUNTING, State.SETTING_ASIDE)
WARM = (*COUNTING, State.REPLACING, State.REPLACED)
PROOFS = (State.SUSPECTED, State.QUARANTINING, State.QUARANTINED)  # The pod worked without the files.
VERDICTS = (*PROOFS, State.INNOCENT, State.KEPT)


class Evidence(Struct, frozen=True):
    pods: list[Pod]  # As they are now.
    # Each pod as it was when it failed, with its group's first warm rank. Its object no longer shows that after the
    # next failure.
    failed: list[Pod] = []
    progress: Mapping[str, HealingProgress] = {}  # From the sidecars, by the pod's uid.


class Step:
    """One run of `advance`."""

    def __init__(self, cases: list[Case], evidence: Evidence, mode: str, now: float) -> None:
        self.cases = {case.uid: case for case in cases}
        self.pods = {pod.uid: pod for pod in evidence.pods if pod.load and not pod.leaving}
        self.progress = evidence.progress
        self.mode = mode
        self.now = now
        self.by_key: dict[str, list[Pod]] = defaultdict(list)
        self._groups: dict[tuple[str, str | None], dict[str, Pod]] = defaultdict(dict)
        for pod in self.pods.values():
            if pod.load and pod.start == "warm":
                self.by_key[pod.load.key].append(pod)
        for pod in [*evidence.failed, *self.pods.values()]:
            if pod.group is not None and pod.load:
                self._groups[pod.scope, pod.group][pod.uid] = pod
        self._first = {group: first_warm_rank(list(pods.values())) for group, pods in self._groups.items()}

    def move(self, case: Case, state: State) -> None:
        since = case.since if state == case.state else timestamp(self.now)
        if (case.state, state) == (State.SETTING_ASIDE, State.TRYING_COLD):
            # When the files were removed. A run that began before that was still warm.
            since = timestamp(self.progress[case.uid].at)
        self.cases[case.uid] = structs.replace(case, state=state, since=since)

    def other_ranks(self, pod: Pod) -> list[Pod]:
        return [rank for rank in self._groups[pod.scope, pod.group].values() if rank.uid != pod.uid]

    def case_of(self, pod: Pod) -> Case | None:
        return case_of(pod, self.cases.values(), self.pods) if pod.group is not None else self.cases.get(pod.uid)

    def files_of(self, pod: Pod) -> Files:
        """Returns the same for all ranks of a group, whichever of them fails first."""
        return _files_of(self._first.get((pod.scope, pod.group)) or pod)

    def done(self, uid: str) -> str:
        return self.progress[uid].done if uid in self.progress else Order.NONE

    def new_case(self, pod: Pod, state: State) -> Case:
        since = timestamp(self.now)
        files = self.files_of(pod)
        return Case(pod=pod.name, uid=pod.uid, scope=pod.scope, group=pod.group, state=state, since=since, files=files)

    def make_room(self, pod: Pod) -> bool:
        """Returns whether a new case fits. For a running pod, the newest case that is of no more use gives way."""
        if len(self.cases) >= MOST_CASES and not pod.finished:
            droppable = [case for case in self.cases.values() if self._can_be_dropped(case)]
            proofs = (case for case in droppable if case.state in PROOFS and case.files.key == self.files_of(pod).key)
            if first_proof := min(proofs, key=lambda case: case.since, default=None):
                droppable.remove(first_proof)  # This pod may be the one to confirm it.
            if droppable:
                del self.cases[max(droppable, key=lambda case: case.since).uid]
        return len(self.cases) < MOST_CASES

    def _can_be_dropped(self, case: Case) -> bool:
        if case.state in (State.INNOCENT, State.KEPT, State.SUSPECTED, State.QUARANTINED):
            return self.has_ended(case) or self.done(case.uid) != Order.SET_ASIDE  # Its sidecar has the verdict.
        return case.state == State.RECOVERED or (case.state in WARM and self.has_ended(case))

    def has_ended(self, case: Case) -> bool:
        return case.uid not in self.pods or self.pods[case.uid].finished


def case_of(pod: Pod, cases: Iterable[Case], pods: Mapping[str, Pod]) -> Case | None:
    """Returns a pod's own case, or its group's. `pods` hold those of the group, by their uids."""

    def covers(case: Case) -> bool:
        if case.uid == pod.uid or case.group is None or (case.scope, case.group) != (pod.scope, pod.group):
            return case.uid == pod.uid
        holder = pods.get(case.uid)
        if holder and not (holder.finished or holder.leaving):
            return True
        # Its rank has ended. Pods that have loaded since then are the group's next attempt.
        ended_at = seconds(case.since) if holder and case.state not in WARM else seconds(case.failure.time)
        return 0 < pod.loaded_at <= max(ended_at, holder.model.failed_at if holder else 0)

    return max(filter(covers, cases), key=lambda case: (case.uid == pod.uid, case.since), default=None)


def _files_of(pod: Pod) -> Files:
    if not (load := pod.load):
        return Files()
    return Files(
        key=load.key[:32],
        variant=load.variant[:32],
        generation=load.generation,
        contents=load.contents[:32],
        load_time=timestamp(pod.loaded_at),
    )
