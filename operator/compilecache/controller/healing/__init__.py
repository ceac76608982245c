"""Healing, as a pure state machine: the cases in a status and what pods have done since go in, the next cases come out.

A cold attempt that works proves little, since an outage may have ended just then. So the store changes only when
a pod fails on the same files after that, and works cold too. README.md draws the states.
"""

from collections.abc import Iterable

from compilecache.api.healing import Case
from compilecache.controller.healing import failures, verdicts
from compilecache.controller.healing.step import UNTOUCHED, Evidence, Step


def advance(cases: Iterable[Case], evidence: Evidence, mode: str, now: float) -> tuple[Case, ...]:
    if mode == "Off":
        return ()
    step = Step([case for case in cases if mode == "Auto" or case.state in UNTOUCHED], evidence, mode, now)
    for pod in [*evidence.failed, *step.pods.values()]:
        if pod.skips_load and mode == "Auto":
            failures.open_cold_attempt(step, pod)
        if pod.model.failures:
            failures.count_failure(step, pod)
    for case in list(step.cases.values()):
        if state := verdicts.next_state(step, case):
            step.move(case, state)
        else:
            del step.cases[case.uid]
    return tuple(step.cases.values())
