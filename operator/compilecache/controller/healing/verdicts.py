"""What time and the sidecars' reports do to a case."""

from compilecache.api.healing import Case, Failure, State
from compilecache.controller.healing.questions import (
    has_credit,
    is_same_generation,
    others_run_well,
    seconds_to_prove,
    works,
)
from compilecache.controller.healing.step import (
    CASE_LASTS,
    CREDIT_LASTS,
    FAILURES_NEEDED,
    PROOFS,
    RESTARTING_WARM,
    VERDICTS,
    Step,
)
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import Order
from compilecache.support.objects import seconds

_SUSPICION_LASTS = 7 * 86400.0  # For Jobs that run once a day or week.
_VERDICT_ARRIVES_WITHIN = 60.0


def next_state(step: Step, case: Case) -> State | None:
    """Returns the state that a case has after this step, or None if it is closed."""
    pod, age = step.pods.get(case.uid), step.now - seconds(case.since)
    running = pod if pod and not pod.finished else None
    if case.state in VERDICTS:
        return _after_the_verdict(step, case, pod, age)
    if case.state == State.TRYING_COLD:
        return _verdict(step, case, pod, age) if pod else None
    if case.state == State.SETTING_ASIDE and running and step.done(case.uid) == Order.SET_ASIDE:
        return State.TRYING_COLD
    if case.state == State.RECOVERED:
        return case.state if running and age < CREDIT_LASTS else None
    if pod and works(step, pod, case.failure):
        return State.RECOVERED if running and case.served_seconds > seconds_to_prove(Failure()) else None
    if step.now - seconds(case.failure.time) > CASE_LASTS:
        return None
    if running:
        return None if step.done(case.uid) else case.state
    return _after_the_pods_end(step, case)


def _after_the_pods_end(step: Step, case: Case) -> State:
    """Returns the next state of a pod that has ended.

    Such pods are replaced and not restarted, so their failures add up.
    """
    in_scope = [other for other in step.cases.values() if other.scope == case.scope]
    verdicts = [other for other in in_scope if other.state in VERDICTS]
    is_judged = any(seconds(other.since) > seconds(case.failure.time) for other in verdicts)
    if case.state == State.REPLACED or is_judged or others_run_well(step, case):
        return State.REPLACED
    if any(other.state == State.INNOCENT and step.now - seconds(other.since) < CASE_LASTS for other in verdicts):
        return State.REPLACED
    counted = (other for other in in_scope if other.state in (*RESTARTING_WARM, State.REPLACING))
    failures = sum(other.failures for other in counted if step.has_ended(other) and other.files.key == case.files.key)
    if case.state != State.REPLACING and (failures < FAILURES_NEEDED or has_credit(step, case)):
        return State.FAILING if case.state == State.SETTING_ASIDE else case.state
    return State.REPLACING if step.mode == "Auto" else State.REPORTED


def _verdict(step: Step, case: Case, pod: Pod, age: float) -> State:
    progress = step.progress.get(pod.uid)
    is_past_compiling = pod.model.has_probe or pod.model.succeeded
    if progress and not is_past_compiling:  # A sidecar gives no figure once it has stopped waiting.
        is_past_compiling = progress.quiet_for is None or progress.quiet_for >= seconds_to_prove(case.failure)
    if not (is_past_compiling and works(step, pod, case.failure)):
        return State.TRYING_COLD if age < CASE_LASTS else State.KEPT
    began_warm = not pod.skips_load and 0 < pod.model.up_since < seconds(case.since)
    if began_warm or not case.files.generation or others_run_well(step, case):
        return State.KEPT
    began_to_fail = seconds(case.failure.time) - case.failure.seconds
    is_confirmed = any(
        other.state in PROOFS and is_same_generation(other.files, case.files)
        for other in step.cases.values()
        if seconds(other.since) < began_to_fail or other.state != State.SUSPECTED
    )
    return State.QUARANTINING if is_confirmed and not pod.read_only else State.SUSPECTED


def _after_the_verdict(step: Step, case: Case, pod: Pod | None, age: float) -> State | None:
    if case.state == State.SUSPECTED:
        replaced = (other for other in step.cases.values() if other.state == State.QUARANTINED)
        if any(is_same_generation(other.files, case.files) for other in replaced) or age > _SUSPICION_LASTS:
            return None
        fails_cold_too = pod is not None and pod.model.failed_at > seconds(case.since)
        return State.KEPT if fails_cold_too or others_run_well(step, case) else case.state
    if case.state == State.QUARANTINING:
        if step.done(case.uid) == Order.QUARANTINE:
            return State.QUARANTINED
        if age > (_VERDICT_ARRIVES_WITHIN if step.has_ended(case) else CASE_LASTS):
            return State.SUSPECTED
        return State.KEPT if others_run_well(step, case) else case.state
    return case.state if age <= CASE_LASTS else None
