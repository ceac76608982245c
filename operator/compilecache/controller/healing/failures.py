"""What a pod's start or failure does to the cases."""

from msgspec import structs

from compilecache.api.healing import Case, Failure, State
from compilecache.controller.healing.questions import has_credit, others_run_well, works
from compilecache.controller.healing.step import (
    CASE_LASTS,
    FAILURES_NEEDED,
    LONG_RUN,
    RESTARTING_WARM,
    UNTOUCHED,
    WARM,
    Step,
    files_of,
)
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import Order
from compilecache.support.objects import seconds, timestamp


def open_cold_attempt(step: Step, pod: Pod) -> None:
    """Opens the case of a pod that was told to skip its load.

    It stands for the latest pod that failed on its key.
    """
    if pod.uid in step.cases or not pod.load or step.now - pod.loaded_at > CASE_LASTS:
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
    same_key = [case for case in earlier if case.files.key == pod.load.key]
    case = step.new_case(pod, State.TRYING_COLD)
    if latest := max(same_key or earlier, key=lambda case: seconds(case.failure.time), default=None):
        case = structs.replace(case, files=latest.files if same_key else case.files, failure=latest.failure)
    step.cases[pod.uid] = case


def count_failure(step: Step, pod: Pod) -> None:
    model, case = pod.model, step.cases.get(pod.uid)
    if model.failures <= (case.failures_seen if case else 0):
        return
    if case and case.state == State.TRYING_COLD:
        began_cold = pod.skips_load or model.failed_at - model.failed_after > seconds(case.since)
        step.move(structs.replace(case, failures_seen=model.failures), State.INNOCENT if began_cold else case.state)
        return
    case = _reopened(step, case) if case else _first_failure(step, pod)
    if not case or step.done(pod.uid) or case.state not in RESTARTING_WARM:
        return
    failure = Failure(
        time=timestamp(model.failed_at), seconds=int(model.failed_after), was_ready=model.failed_while_ready
    )
    served = max(failure.seconds, 1) if failure.was_ready else int(model.has_probe and bool(model.ready_until))
    step.cases[pod.uid] = case = structs.replace(
        case,
        files=files_of(pod),
        failure=failure,
        failures=0 if failure.seconds >= LONG_RUN else case.failures + model.failures - case.failures_seen,
        failures_seen=model.failures,
        served_seconds=max(case.served_seconds, served),
        first_failure_time=case.first_failure_time if case.failures else failure.time,
    )
    ranks = _cases_of_the_other_ranks(step, pod, failure)
    if case.failures >= FAILURES_NEEDED:
        state = _after_repeated_failures(step, case, pod)
        for member in [case, *ranks] if state == State.SETTING_ASIDE else [case]:
            step.move(member, state)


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


def _cases_of_the_other_ranks(step: Step, pod: Pod, failure: Failure) -> list[Case]:
    """Opens or updates the cases of the pod's other ranks.

    Ranks fail together, so any of their caches may be the cause.
    """
    found = []
    for rank in step.other_ranks(pod):
        if rank.uid not in step.cases and not step.done(rank.uid) and step.make_room(rank):
            step.cases[rank.uid] = step.new_case(rank, State.FAILING)
        if (case := step.cases.get(rank.uid)) and case.state in UNTOUCHED:
            case = _reopened(step, case)
            step.cases[rank.uid] = case if case.failures else structs.replace(case, failure=failure)
            found.append(step.cases[rank.uid])
    return found


def _after_repeated_failures(step: Step, case: Case, pod: Pod) -> State:
    """Returns the next state of a pod that restarts in place and has failed twice or more."""
    if has_credit(step, case):
        return State.EXCUSED
    if pod.finished or (pod.group is not None and others_run_well(step, case)):
        return case.state
    return State.SETTING_ASIDE if step.mode == "Auto" else State.REPORTED
