"""What other pods, and a pod's own run, say of the files that it has failed on."""

from compilecache.api.healing import Case, Failure, Files
from compilecache.controller.healing.step import (
    CREDIT_LASTS,
    FAILURES_NEEDED,
    LONG_RUN,
    RESTARTING_WARM,
    UNTOUCHED,
    Step,
)
from compilecache.injection.summary import Pod
from compilecache.protocol.reports import HealingProgress, Order
from compilecache.support.objects import seconds


def seconds_to_prove(failure: Failure) -> float:
    """Returns how long a run must last to show that the failure is over. Ready alone means little without a probe."""
    return 2 * min(failure.seconds, LONG_RUN / 2) + 5


def has_credit(step: Step, case: Case) -> bool:
    """Whether a pod that has served on these files is failing too, as happens in an outage."""
    needed = seconds_to_prove(case.failure) if case.failure.was_ready else 0
    return any(
        other.state in RESTARTING_WARM
        and other.served_seconds > needed
        and seconds(case.failure.time) - seconds(other.first_failure_time) < CREDIT_LASTS
        and _covers(other.files, case.files)
        for other in step.cases.values()
    )


def others_run_well(step: Step, case: Case) -> bool:
    def has_its_files(pod: Pod) -> bool:
        """Whether it still runs on what it restored.

        After two failures it may have removed that, and not yet reported it.
        """
        own = step.case_of(pod)
        is_untouched = pod.model.failures < FAILURES_NEEDED or step.progress.get(pod.uid) == HealingProgress(Order.NONE)
        return is_untouched and not step.done(pod.uid) and (not own or own.state in UNTOUCHED)

    return any(
        pod.uid != case.uid
        and (case.group is None or (pod.scope, pod.group) != (case.scope, case.group))
        and has_its_files(pod)
        and works(step, pod, case.failure)
        and _covers(step.files_of(pod), case.files)
        for pod in step.by_key[case.files.key]
    )


def works(step: Step, pod: Pod, failure: Failure) -> bool:
    model = pod.model
    if not (model.succeeded or (model.ready and step.now - model.up_since > seconds_to_prove(failure))):
        return False
    return all(rank.model.failed_at <= (model.up_since or pod.loaded_at) for rank in step.other_ranks(pod))


def is_same_generation(one: Files, other: Files) -> bool:
    return (one.key, one.variant, one.generation) == (other.key, other.variant, other.generation)


def _covers(theirs: Files, ours: Files) -> bool:
    """Whether `theirs` hold all of `ours`. Within a generation, a later load holds what an earlier one did."""
    is_later = seconds(theirs.load_time) > seconds(ours.load_time)
    return is_same_generation(theirs, ours) and (theirs.contents == ours.contents or is_later)
