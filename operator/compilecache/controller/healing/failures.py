"""What a pod's start or failure does to the cases."""

import math

from msgspec import structs

from compilecache.api.healing import Case, Failure, State
from compilecache.controller.healing.questions import has_credit, others_run_well, works
from compilecache.controller.healing.step import (
    CASE_LASTS,
    FAILURES_NEEDED,
    LONG_RUN,
    RESTARTING_WARM,
    WARM,
    Step,
)
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import Order
from compilecache.support.objects import seconds, timestamp


def open_cold_attempt(step: Step, pod: Pod) -> None:
    """Opens the case of a pod that was told to skip its load.

    It stands for the latest pod that failed on its key.
    """
    if step.case_of(pod) or not pod.load or step.now - pod.loaded_at > CASE_LASTS:
        return
    if step.done(pod.uid) not in (Order.NONE, Order.SET_ASIDE) or not step.make_room(pod):
        return
    earlier = [
        case
        for case in step.cases.values()
        if case.scope == pod.scope and case.state in WARM and seconds(case.failure.time) <= pod.loaded_at
    ]
    if pod.finished and not any(case.state == State.REPLACING for case in earlier):
        return  # It has had its verdict, and that case was closed.
    same_key = [case for case in earlier if case.files.key == pod.load.key or pod.group is not None]
    case = step.new_case(pod, State.TRYING_COLD)
    if latest := max(same_key or earlier, key=lambda case: seconds(case.failure.time), default=None):
        case = structs.replace(case, files=latest.files if same_key else case.files, failure=latest.failure)
    step.cases[pod.uid] = case


def count_failure(step: Step, pod: Pod) -> None:
    """A group's failures are those of the rank that has failed most often, since ranks fail together."""
    model, case = pod.model, step.case_of(pod)
    if model.failures <= (case.failures_seen if case else 0):
        return
    if case and case.state == State.TRYING_COLD:
        began_cold = pod.skips_load or model.failed_at - model.failed_after > _cold_since(step, case, pod)
        step.move(structs.replace(case, failures_seen=model.failures), State.INNOCENT if began_cold else case.state)
        return
    case = _reopened(step, case) if case else _first_failure(step, pod)
    if not case or step.done(pod.uid) or case.state not in RESTARTING_WARM:
        return
    failure = Failure(
        time=timestamp(model.failed_at), seconds=int(model.failed_after), was_ready=model.failed_while_ready
    )
    served = max(failure.seconds, 1) if failure.was_ready else int(model.has_probe and bool(model.ready_until))
    step.cases[case.uid] = case = structs.replace(
        case,
        files=step.files_of(pod),
        failure=failure,
        failures=0 if failure.seconds >= LONG_RUN else case.failures + model.failures - case.failures_seen,
        failures_seen=model.failures,
        served_seconds=max(case.served_seconds, served),
        first_failure_time=case.first_failure_time if case.failures else failure.time,
    )
    if case.failures >= FAILURES_NEEDED:
        step.move(case, _after_repeated_failures(step, case, pod))


def _cold_since(step: Step, case: Case, pod: Pod) -> float:
    """Returns when the last rank's files were removed. One that has never failed may be serving, and keeps them."""
    ranks = [rank for rank in [pod, *step.other_ranks(pod)] if rank.uid != case.uid and rank.uid in step.pods]
    if any(rank.model.failures and not (rank.finished or step.done(rank.uid)) for rank in ranks):
        return math.inf
    return max([seconds(case.since), *(int(step.progress[rank.uid].at) for rank in ranks if step.done(rank.uid))])


def _first_failure(step: Step, pod: Pod) -> Case | None:
    model = pod.model
    if pod.start != "warm" or step.done(pod.uid) or step.now - model.failed_at > CASE_LASTS:
        return None  # A pod gets one cold attempt in its life.
    current = step.pods.get(pod.uid, pod)
    if works(step, current, Failure(seconds=int(current.model.failed_after))) or not step.make_room(pod):
        return None
    # Its earlier failures may lie weeks apart.
    return structs.replace(step.new_case(pod, State.FAILING), failures_seen=model.failures - 1)


def _reopened(step: Step, case: Case) -> Case:
    if case.state != State.RECOVERED:
        return case
    return structs.replace(case, state=State.FAILING, since=timestamp(step.now), failures=0)


def _after_repeated_failures(step: Step, case: Case, pod: Pod) -> State:
    """Returns the next state of a pod that restarts in place and has failed twice or more."""
    if has_credit(step, case):
        return State.EXCUSED
    if pod.finished or (pod.group is not None and others_run_well(step, case)):
        return case.state
    return State.SETTING_ASIDE if step.mode == "Auto" else State.REPORTED
