"""Healing, as a pure state machine: the cases in a status and what pods have done since go in, the next cases come out.

A cold attempt that works proves little, since an outage may have ended just then. So the store changes only when
a pod fails on the same files after that, and works cold too. docs/healing.md draws the states.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from compilecache.api.healing import Case, Failure, Files, State
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import HealingProgress, Order
from compilecache.support.objects import seconds, timestamp

MOST_CASES = 200  # They must fit into a status. Other pods restart warm until there is room.
_FAILURES_NEEDED = 2
_LONG_RUN = 1800  # A model that ran for longer did not fail for want of a good cache.
# How long a pod that has served restarts warm. After that we try cold, since it may have spoilt its own files.
_CREDIT_LASTS = 900.0
_CASE_LASTS = 3600.0
_SUSPICION_LASTS = 7 * 86400.0  # For Jobs that run once a day or week.
_VERDICT_ARRIVES_WITHIN = 60.0

_COUNTING = (State.FAILING, State.EXCUSED, State.REPORTED)  # The pod has its files, and its failures are counted.
_UNTOUCHED = (*_COUNTING, State.RECOVERED)
_RESTARTING_WARM = (*_COUNTING, State.SETTING_ASIDE)
_WARM = (*_COUNTING, State.REPLACING, State.REPLACED)
_PROOFS = (State.SUSPECTED, State.QUARANTINING, State.QUARANTINED)  # The pod worked without the files.
_VERDICTS = (*_PROOFS, State.INNOCENT, State.KEPT)


class Evidence(Struct, frozen=True):
    pods: list[Pod]  # As they are now.
    # Each pod as it was when it failed, with the ranks of its group. Its object no longer shows that after the next
    # failure.
    failed: list[Pod] = []
    progress: Mapping[str, HealingProgress] = {}  # From the sidecars, by the pod's uid.


def advance(cases: Iterable[Case], evidence: Evidence, mode: str, now: float) -> tuple[Case, ...]:
    if mode == "Off":
        return ()
    step = _Step([case for case in cases if mode == "Auto" or case.state in _UNTOUCHED], evidence, mode, now)
    for pod in [*evidence.failed, *step.pods.values()]:
        if pod.skips_load and mode == "Auto":
            step.open_cold_attempt(pod)
        if pod.model.failures:
            step.count_failure(pod)
    for case in list(step.cases.values()):
        if state := step.next_state(case):
            step.move(case, state)
        else:
            del step.cases[case.uid]
    return tuple(step.cases.values())


def seconds_to_prove(failure: Failure) -> float:
    """Returns how long a run must last to show that the failure is over. Ready alone means little without a probe."""
    return 2 * min(failure.seconds, _LONG_RUN / 2) + 5


class _Step:
    """One run of `advance`."""

    def __init__(self, cases: list[Case], evidence: Evidence, mode: str, now: float) -> None:
        self.cases = {case.uid: case for case in cases}
        self.pods = {pod.uid: pod for pod in evidence.pods if pod.load and not pod.leaving}
        self._progress = evidence.progress
        self._mode = mode
        self._now = now
        # Remembered, or each failure in a large group would search for room for every rank.
        self._no_room_for: set[str] = set()
        self._by_key: dict[str, list[Pod]] = defaultdict(list)
        self._groups: dict[tuple[str, str | None], dict[str, Pod]] = defaultdict(dict)
        for pod in self.pods.values():
            if pod.load and pod.start == "warm":
                self._by_key[pod.load.key].append(pod)
        for pod in [*evidence.failed, *self.pods.values()]:
            if pod.group is not None and pod.load:
                self._groups[pod.scope, pod.group][pod.uid] = pod

    def move(self, case: Case, state: State) -> None:
        since = case.since if state == case.state else timestamp(self._now)
        if (case.state, state) == (State.SETTING_ASIDE, State.TRYING_COLD):
            # When the files were removed. A run that began before that was still warm.
            since = timestamp(self._progress[case.uid].at)
        self.cases[case.uid] = structs.replace(case, state=state, since=since)

    # What a pod's start or failure does.

    def open_cold_attempt(self, pod: Pod) -> None:
        """Opens the case of a pod that was told to skip its load.

        It stands for the latest pod that failed on its key.
        """
        if pod.uid in self.cases or not pod.load or self._now - pod.loaded_at > _CASE_LASTS:
            return
        if self._done(pod.uid) not in (Order.NONE, Order.SET_ASIDE) or not self._make_room(pod):
            return
        earlier = [
            case
            for case in self.cases.values()
            if case.scope == pod.scope and case.state in _WARM and seconds(case.failure.time) <= pod.loaded_at
        ]
        if pod.finished and not any(case.state == State.REPLACING for case in earlier):
            return  # It has had its verdict, and that case was closed.
        same_key = [case for case in earlier if case.files.key == pod.load.key]
        case = self._new_case(pod, State.TRYING_COLD)
        if latest := max(same_key or earlier, key=lambda case: seconds(case.failure.time), default=None):
            case = structs.replace(case, files=latest.files if same_key else case.files, failure=latest.failure)
        self.cases[pod.uid] = case

    def count_failure(self, pod: Pod) -> None:
        model, case = pod.model, self.cases.get(pod.uid)
        if model.failures <= (case.failures_seen if case else 0):
            return
        if case and case.state == State.TRYING_COLD:
            began_cold = pod.skips_load or model.failed_at - model.failed_after > seconds(case.since)
            self.move(structs.replace(case, failures_seen=model.failures), State.INNOCENT if began_cold else case.state)
            return
        case = self._reopened(case) if case else self._first_failure(pod)
        if not case or self._done(pod.uid) or case.state not in _RESTARTING_WARM:
            return
        failure = Failure(
            time=timestamp(model.failed_at), seconds=int(model.failed_after), was_ready=model.failed_while_ready
        )
        served = max(failure.seconds, 1) if failure.was_ready else int(model.has_probe and bool(model.ready_until))
        self.cases[pod.uid] = case = structs.replace(
            case,
            files=_files_of(pod),
            failure=failure,
            failures=0 if failure.seconds >= _LONG_RUN else case.failures + model.failures - case.failures_seen,
            failures_seen=model.failures,
            served_seconds=max(case.served_seconds, served),
            first_failure_time=case.first_failure_time if case.failures else failure.time,
        )
        ranks = self._cases_of_the_other_ranks(pod, failure)
        if case.failures >= _FAILURES_NEEDED:
            state = self._after_repeated_failures(case, pod)
            for member in [case, *ranks] if state == State.SETTING_ASIDE else [case]:
                self.move(member, state)

    def _first_failure(self, pod: Pod) -> Case | None:
        model = pod.model
        if pod.start != "warm" or self._done(pod.uid) or self._now - model.failed_at > _CASE_LASTS:
            return None  # A pod gets one cold attempt in its life.
        current = self.pods.get(pod.uid, pod)
        if self._works(current, Failure(seconds=int(current.model.failed_after))) or not self._make_room(pod):
            return None
        # Its earlier failures may lie weeks apart.
        return structs.replace(self._new_case(pod, State.FAILING), failures_seen=model.failures - 1)

    def _reopened(self, case: Case) -> Case:
        if case.state != State.RECOVERED:
            return case
        return structs.replace(case, state=State.FAILING, since=timestamp(self._now), failures=0)

    def _cases_of_the_other_ranks(self, pod: Pod, failure: Failure) -> list[Case]:
        """Opens or updates the cases of the pod's other ranks.

        Ranks fail together, so any of their caches may be the cause.
        """
        found = []
        for rank in self._other_ranks(pod):
            if rank.uid not in self.cases and not self._done(rank.uid) and self._make_room(rank):
                self.cases[rank.uid] = self._new_case(rank, State.FAILING)
            if (case := self.cases.get(rank.uid)) and case.state in _UNTOUCHED:
                case = self._reopened(case)
                self.cases[rank.uid] = case if case.failures else structs.replace(case, failure=failure)
                found.append(self.cases[rank.uid])
        return found

    def _after_repeated_failures(self, case: Case, pod: Pod) -> State:
        """Returns the next state of a pod that restarts in place and has failed twice or more."""
        if self._has_credit(case):
            return State.EXCUSED
        if pod.finished or (pod.group is not None and self._others_run_well(case)):
            return case.state
        return State.SETTING_ASIDE if self._mode == "Auto" else State.REPORTED

    # What time and the sidecars' reports do.

    def next_state(self, case: Case) -> State | None:
        """Returns the state that a case has after this step, or None if it is closed."""
        pod, age = self.pods.get(case.uid), self._now - seconds(case.since)
        running = pod if pod and not pod.finished else None
        if case.state in _VERDICTS:
            return self._after_the_verdict(case, pod, age)
        if case.state == State.TRYING_COLD:
            return self._verdict(case, pod, age) if pod else None
        if case.state == State.SETTING_ASIDE and running and self._done(case.uid) == Order.SET_ASIDE:
            return State.TRYING_COLD
        if case.state == State.RECOVERED:
            return case.state if running and age < _CREDIT_LASTS else None
        if pod and self._works(pod, case.failure):
            return State.RECOVERED if running and case.served_seconds > seconds_to_prove(Failure()) else None
        if self._now - seconds(case.failure.time) > _CASE_LASTS:
            return None
        if running:
            return None if self._done(case.uid) else case.state
        return self._after_the_pods_end(case)

    def _after_the_pods_end(self, case: Case) -> State:
        """Returns the next state of a pod that has ended.

        Such pods are replaced and not restarted, so their failures add up.
        """
        in_scope = [other for other in self.cases.values() if other.scope == case.scope]
        verdicts = [other for other in in_scope if other.state in _VERDICTS]
        is_judged = any(seconds(other.since) > seconds(case.failure.time) for other in verdicts)
        if case.state == State.REPLACED or is_judged or self._others_run_well(case):
            return State.REPLACED
        if any(other.state == State.INNOCENT and self._now - seconds(other.since) < _CASE_LASTS for other in verdicts):
            return State.REPLACED
        counted = (other for other in in_scope if other.state in (*_RESTARTING_WARM, State.REPLACING))
        failures = sum(
            other.failures for other in counted if self._has_ended(other) and other.files.key == case.files.key
        )
        if case.state != State.REPLACING and (failures < _FAILURES_NEEDED or self._has_credit(case)):
            return State.FAILING if case.state == State.SETTING_ASIDE else case.state
        return State.REPLACING if self._mode == "Auto" else State.REPORTED

    def _verdict(self, case: Case, pod: Pod, age: float) -> State:
        progress = self._progress.get(pod.uid)
        is_past_compiling = pod.model.has_probe or pod.model.succeeded
        if progress and not is_past_compiling:  # The first release's sidecars give no figure, and wait by themselves.
            is_past_compiling = progress.quiet_for is None or progress.quiet_for >= seconds_to_prove(case.failure)
        if not (is_past_compiling and self._works(pod, case.failure)):
            return State.TRYING_COLD if age < _CASE_LASTS else State.KEPT
        began_warm = not pod.skips_load and 0 < pod.model.up_since < seconds(case.since)
        if began_warm or not case.files.generation or self._others_run_well(case):
            return State.KEPT
        began_to_fail = seconds(case.failure.time) - case.failure.seconds
        is_confirmed = any(
            other.state in _PROOFS and _is_same_generation(other.files, case.files)
            for other in self.cases.values()
            if seconds(other.since) < began_to_fail or other.state != State.SUSPECTED
        )
        return State.QUARANTINING if is_confirmed and not pod.read_only else State.SUSPECTED

    def _after_the_verdict(self, case: Case, pod: Pod | None, age: float) -> State | None:
        if case.state == State.SUSPECTED:
            replaced = (other for other in self.cases.values() if other.state == State.QUARANTINED)
            if any(_is_same_generation(other.files, case.files) for other in replaced) or age > _SUSPICION_LASTS:
                return None
            fails_cold_too = pod is not None and pod.model.failed_at > seconds(case.since)
            return State.KEPT if fails_cold_too or self._others_run_well(case) else case.state
        if case.state == State.QUARANTINING:
            if self._done(case.uid) == Order.QUARANTINE:
                return State.QUARANTINED
            if age > (_VERDICT_ARRIVES_WITHIN if self._has_ended(case) else _CASE_LASTS):
                return State.SUSPECTED
            return State.KEPT if self._others_run_well(case) else case.state
        return case.state if age <= _CASE_LASTS else None

    # The questions that the steps above ask.

    def _has_credit(self, case: Case) -> bool:
        """Whether a pod that has served on these files is failing too, as happens in an outage."""
        needed = seconds_to_prove(case.failure) if case.failure.was_ready else 0
        return any(
            other.state in _RESTARTING_WARM
            and other.served_seconds > needed
            and seconds(case.failure.time) - seconds(other.first_failure_time) < _CREDIT_LASTS
            and _covers(other.files, case.files)
            for other in self.cases.values()
        )

    def _others_run_well(self, case: Case) -> bool:
        def has_its_files(pod: Pod) -> bool:
            """Whether it still runs on what it restored.

            After two failures it may have removed that, and not yet reported it.
            """
            own = self.cases.get(pod.uid)
            is_untouched = pod.model.failures < _FAILURES_NEEDED or self._progress.get(pod.uid) == HealingProgress(
                Order.NONE
            )
            return is_untouched and not self._done(pod.uid) and (not own or own.state in _UNTOUCHED)

        return any(
            pod.uid != case.uid
            and has_its_files(pod)
            and self._works(pod, case.failure)
            and _covers(_files_of(pod), case.files)
            for pod in self._by_key[case.files.key]
        )

    def _works(self, pod: Pod, failure: Failure) -> bool:
        model = pod.model
        if not (model.succeeded or (model.ready and self._now - model.up_since > seconds_to_prove(failure))):
            return False
        return all(rank.model.failed_at <= (model.up_since or pod.loaded_at) for rank in self._other_ranks(pod))

    def _other_ranks(self, pod: Pod) -> list[Pod]:
        return [rank for rank in self._groups[pod.scope, pod.group].values() if rank.uid != pod.uid]

    def _done(self, uid: str) -> str:
        return self._progress[uid].done if uid in self._progress else Order.NONE

    def _new_case(self, pod: Pod, state: State) -> Case:
        since = timestamp(self._now)
        return Case(pod=pod.name, uid=pod.uid, scope=pod.scope, state=state, since=since, files=_files_of(pod))

    def _make_room(self, pod: Pod) -> bool:
        """Returns whether a new case fits. For a running pod, the newest case that is of no more use gives way."""
        if len(self.cases) >= MOST_CASES and not pod.finished and pod.uid not in self._no_room_for:
            droppable = [case for case in self.cases.values() if self._can_be_dropped(case)]
            proofs = (case for case in droppable if case.state in _PROOFS and case.files.key == _files_of(pod).key)
            if first_proof := min(proofs, key=lambda case: case.since, default=None):
                droppable.remove(first_proof)  # This pod may be the one to confirm it.
            if droppable:
                del self.cases[max(droppable, key=lambda case: case.since).uid]
            else:
                self._no_room_for.add(pod.uid)
        return len(self.cases) < MOST_CASES

    def _can_be_dropped(self, case: Case) -> bool:
        if case.state in (State.INNOCENT, State.KEPT, State.SUSPECTED, State.QUARANTINED):
            return self._has_ended(case) or self._done(case.uid) != Order.SET_ASIDE  # Its sidecar has the verdict.
        return case.state == State.RECOVERED or (case.state in _WARM and self._has_ended(case))

    def _has_ended(self, case: Case) -> bool:
        return case.uid not in self.pods or self.pods[case.uid].finished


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


def _is_same_generation(one: Files, other: Files) -> bool:
    return (one.key, one.variant, one.generation) == (other.key, other.variant, other.generation)


def _covers(theirs: Files, ours: Files) -> bool:
    """Whether `theirs` hold all of `ours`. Within a generation, a later load holds what an earlier one did."""
    is_later = seconds(theirs.load_time) > seconds(ours.load_time)
    return _is_same_generation(theirs, ours) and (theirs.contents == ours.contents or is_later)
