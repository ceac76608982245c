"""What the leader tells of a pod, as an Event and in the metrics."""

from collections.abc import Iterator

from msgspec import Struct, structs

from compilecache.api import names
from compilecache.api.healing import MEANINGS, Case, HealingStep, State
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason
from compilecache.injection.summary import Pod
from compilecache.keys.key import hashed
from compilecache.protocol.outcomes import Result
from compilecache.protocol.remedies import REMEDIES, known, with_remedy
from compilecache.protocol.reports import Save
from compilecache.support.objects import Object, timestamp
from compilecache.support.text import printable

_HEALING_REASONS = {
    State.REPORTED: Reason.CACHE_SUSPECT,
    State.TRYING_COLD: HealingStep.SET_ASIDE,
    State.INNOCENT: HealingStep.CACHE_KEPT,
    State.KEPT: HealingStep.CACHE_KEPT,
    State.SUSPECTED: HealingStep.CACHE_KEPT,
    State.QUARANTINED: HealingStep.QUARANTINED,
}


class PodEvent(Struct, frozen=True):
    pod: str
    uid: str
    name: str  # Unique within its pod.
    reason: str  # Empty if it is not worth an Event.
    message: str
    at: float = 0
    result: Result | None = None  # Of a load or a save.


def in_pod(old: Pod | None, pod: Pod) -> Iterator[PodEvent]:
    """Yields the events that a pod's object shows now and did not show before."""
    old = old or Pod("", "", "", "")
    if pod.not_injected and not old.not_injected and pod.not_injected != Reason.DISABLED:
        yield PodEvent(pod.name, pod.uid, "admission", pod.not_injected, "started without the cache", pod.created)
    if pod.load and pod.start and not old.start:
        result = _cleaned(pod.load)
        usual = "Miss" if result.status != "loaded" else "Inherited" if result.inherited_from else "Restored"
        yield PodEvent(pod.name, pod.uid, "load", result.reason or usual, _message(result), pod.loaded_at, result)
    if pod.last_save and not old.last_save:
        yield of_save(pod, pod.last_save)
    was_told = old.start and (old.startup_seconds is not None or old.model.ready_until)
    if pod.start and pod.startup_seconds is not None and pod.model.has_probe and not was_told:
        reason = "StartedCold" if pod.start != "warm" else "StartedPartlyWarm" if pod.is_partly_warm else "StartedWarm"
        message = f"Ready after {pod.startup_seconds:.0f}s"
        yield PodEvent(pod.name, pod.uid, "start", reason, message, pod.model.up_since + pod.startup_seconds)


def of_an_estimate(pod: Pod, seconds: float) -> PodEvent:
    message = f"compiled for about {seconds:.0f}s less than its key's cold pod (an estimate, since it has no probe)"
    return PodEvent(pod.name, pod.uid, "estimate", "TimeSaved", message)


def of_save(pod: Pod, save: Save) -> PodEvent:
    result = _cleaned(save.result)
    reason = result.reason or ("Saved" if result.status == "saved" else "")
    return PodEvent(pod.name, pod.uid, f"save {save.id}", reason, _message(result), save.at, result)


def in_healing(old: tuple[Case, ...], new: tuple[Case, ...]) -> Iterator[PodEvent]:
    before = {case.uid: case.state for case in old}
    for case in new:
        if case.state in _HEALING_REASONS and case.state != before.get(case.uid):
            yield PodEvent(
                case.pod, case.uid, f"healing {case.state}", _HEALING_REASONS[case.state], MEANINGS[case.state]
            )


def event(cache: CompileCache, pod_event: PodEvent, now: float) -> Object:
    """Returns the Kubernetes Event. Its name is a hash, so a new leader that repeats an Event adds none."""
    metadata, reason = cache.metadata, pod_event.reason
    about = {**names.TYPE, "name": metadata.name}
    pod = {"apiVersion": "v1", "kind": "Pod", "name": pod_event.pod, "uid": pod_event.uid}
    return {
        "metadata": {"name": f"{metadata.name}.{hashed([pod_event.uid, pod_event.name])}"},
        "involvedObject": about | {"namespace": metadata.namespace, "uid": metadata.uid},
        "related": pod | {"namespace": metadata.namespace},
        "type": "Warning" if reason in (*REMEDIES, *HealingStep) else "Normal",
        "reason": str(reason),
        "message": with_remedy(reason, f"Pod {pod_event.pod}: {pod_event.message}"),
        "source": {"component": "compilecache"},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }


def _cleaned(result: Result) -> Result:
    return structs.replace(
        result,
        key=printable(result.key, 32),
        message=printable(result.message, 600),
        reason=str(known(result.reason or ("?" if result.status == "error" else ""))),
    )


def _message(result: Result) -> str:
    return f"{result.message} (key {result.key or 'unknown'}, {result.seconds:.2f}s)"
