"""The four conditions. Ready says that new pods get the cache, and Degraded that some pod got less than it could."""

from collections.abc import Iterator, Sequence

from compilecache.api.healing import MEANINGS, State
from compilecache.api.resource import CompileCache
from compilecache.api.status import Condition, Problem, Reason, Status
from compilecache.controller.status import sharing
from compilecache.controller.status.facts import Facts
from compilecache.injection.summary import Pod
from compilecache.protocol.outcomes import ErrorReason
from compilecache.protocol.remedies import known, with_remedy, without_repeats
from compilecache.support.objects import seconds, timestamp
from compilecache.support.quantities import counted
from compilecache.support.text import printable

_Verdict = tuple[str, str, str]  # Status, reason, message.
_ROUTES_FOLLOW_WITHIN = 10.0  # Of the moment at which a pod has become Ready.
_STORE_ERRORS = (
    *(ErrorReason.STORE_FULL, ErrorReason.STORE_UNWRITABLE, ErrorReason.STORE_UNAVAILABLE),
    *(ErrorReason.BUCKET_NOT_FOUND, ErrorReason.ACCESS_DENIED, ErrorReason.CLOCK_SKEW, Reason.STORE_NOT_SHARED),
)


def conditions(cache: CompileCache, status: Status, facts: Facts, now: float) -> tuple[Condition, ...]:
    cut_off = sorted(pod.name for pod in facts.pods if not pod.finished and status.authorities.cut_off(pod.trusts))
    failed_save, failed_load = _failed_save(cache, status, facts, cut_off), _failed_load(cache, status, facts, cut_off)
    seen = list(filter(None, [_store_is_down(facts), sharing.problem(status.sharing), failed_save, failed_load]))
    storage = _storage(cache, facts, seen)
    pause = status.paused
    paused = Problem(pause.reason, f"Injection is paused, because {pause.message}") if pause else None
    problems = [
        *filter(None, [paused, facts.claim_problem, _used_twice(cache, facts), _cut_off(cut_off)]),
        *seen,
        *_pod_problems(status, facts),
        *_sidecar_and_healing_problems(status, facts),
    ]
    verdicts = {
        "Ready": _ready(cache, storage, paused),
        "StorageReady": storage,
        "Populated": _populated(cache, status, facts),
        "Degraded": _degraded(problems),
    }
    since = {(old.type, old.status): old.last_transition_time for old in cache.status.conditions}
    return tuple(
        Condition(
            type=kind,
            status=holds,
            reason=str(reason),
            message=printable(message, 4000),
            last_transition_time=since.get((kind, holds), timestamp(now)),
            observed_generation=cache.metadata.generation,
        )
        for kind, (holds, reason, message) in verdicts.items()
    )


def _ready(cache: CompileCache, storage: _Verdict, paused: Problem | None) -> _Verdict:
    if cache.spec.mode == "Disabled":
        return "False", Reason.DISABLED, with_remedy(Reason.DISABLED, "New pods get no cache")
    if paused:
        return "False", paused.reason, with_remedy(paused.reason, paused.message)
    return ("True", cache.spec.mode, "New pods get this cache.") if storage[0] == "True" else storage


def _storage(cache: CompileCache, facts: Facts, seen_by_pods: list[Problem]) -> _Verdict:
    if problem := facts.claim_problem or next((p for p in seen_by_pods if p.reason in _STORE_ERRORS), None):
        return "False", problem.reason, with_remedy(problem.reason, problem.message)
    if bucket := cache.spec.storage.bucket:  # Only pods have its credentials.
        return "True", "Bucket", f"No pod has reported trouble with {bucket.url}."
    if cache.is_built_in:
        return "True", "BuiltIn", "The built-in store is up, and no pod has reported trouble with it."
    if facts.claim_phase == "WaitForFirstConsumer":
        return "True", "WaitForFirstConsumer", f"Claim {cache.claim_name} binds when the first pod uses it."
    if facts.claim_phase == "Pending":
        return "Unknown", "ClaimPending", f"Claim {cache.claim_name} is waiting for its volume."
    return "True", "ClaimBound", f"Claim {cache.claim_name} is bound."


def _populated(cache: CompileCache, status: Status, facts: Facts) -> _Verdict:
    has_saved = status.last_save and not status.last_save.reason
    has_restored = any(pod.start == "warm" and pod.uses(cache) for pod in facts.pods)
    if status.store.keys if status.store else has_saved or has_restored:
        return "True", "Saved", "The store holds a cache."
    return "False", "Empty", "Nothing has been saved yet. Start a pod with the annotation compilecache.dev/cache."


def _degraded(problems: list[Problem]) -> _Verdict:
    if not problems:
        return "False", "None", "Every pod got all that the cache could give."
    return "True", problems[0].reason, " ".join(without_repeats(with_remedy(p.reason, p.message) for p in problems[:5]))


def _used_twice(cache: CompileCache, facts: Facts) -> Problem | None:
    """Finds another CompileCache that writes to this one's store, as one of the same name in another namespace does."""
    writers = [other.metadata for other in facts.others_on_its_store if other.writes]
    if cache.spec.storage.sub_path or not (writers and cache.writes):
        return None
    others = _listed(sorted(f"{other.namespace}/{other.name}" for other in writers))
    return Problem(
        Reason.STORE_USED_TWICE, f"It shares its store with CompileCache {others}, and each prunes the other"
    )


def _store_is_down(facts: Facts) -> Problem | None:
    message = "The built-in store has no pod that is Ready, so new pods start cold"
    return Problem(ErrorReason.STORE_UNAVAILABLE, message) if facts.store_up_since == 0 else None


def _is_of_a_past_outage(reason: str, at: float, facts: Facts) -> bool:
    up_since = facts.store_up_since
    return reason == ErrorReason.STORE_UNAVAILABLE and bool(up_since and at <= up_since + _ROUTES_FOLLOW_WITHIN)


def _cut_off(names: list[str]) -> Problem | None:
    cause = f"A certificate authority has been replaced under {counted(len(names), 'pod')}"
    message = f"{cause}, which cannot report or use the built-in store: {_listed(names)}"
    return Problem(Reason.CUT_OFF, message) if names else None


def _failed_save(cache: CompileCache, status: Status, facts: Facts, cut_off: list[str]) -> Problem | None:
    last = status.last_save
    if not (last and last.reason and cache.writes) or last.pod in cut_off:
        return None
    if not _is_of_a_past_outage(last.reason, seconds(last.time), facts):
        return Problem(last.reason, f"Pod {last.pod} could not save everything: {last.message}")
    return None


def _pod_problems(status: Status, facts: Facts) -> Iterator[Problem]:
    running = [pod for pod in _latest_first(facts.pods) if not pod.finished]
    for reason in sorted({pod.not_injected for pod in running} - {"", Reason.DISABLED}):
        left_out = [pod for pod in running if pod.not_injected == reason]
        yield Problem(
            reason, f"{counted(len(left_out), 'pod')} started without the cache ({reason}): {_names(left_out)}"
        )
    if missed := ", ".join(status.missed_workloads[:5]):
        yield Problem(
            Reason.TEMPLATE_NOT_ANNOTATED,
            f"The annotation never reached the pod template ({Reason.TEMPLATE_NOT_ANNOTATED}) of {missed}",
        )
    if again := status.recompiled:
        yield Problem(Reason.RECOMPILED, f"Pod {again.pod} did not use what it restored: {again.message}")
    if name := next((pod.name for pod in running if pod.name in facts.withheld), None):
        yield Problem(Reason.WITHHELD, f"Pod {name} is a rank, and {facts.withheld[name]}")
    if setting := [pod for pod in running if pod.uncached]:
        found = ", ".join(f"{framework} ({variable})" for framework, variable in setting[0].uncached.items())
        yield Problem(Reason.VARIABLE_ALREADY_SET, f"Pod {setting[0].name} sets its own variable for {found}")
    if pod := next((pod for pod in running if pod.gaps or pod.name in facts.unused), None):
        yield Problem(Reason.NOT_CACHED, f"In pod {pod.name}, {pod.gaps[0] if pod.gaps else facts.unused[pod.name]}")
    if plain := [pod for pod in running if not pod.not_injected and not pod.is_sidecar]:
        yield Problem(
            Reason.SIDECAR_DROPPED, f"Another webhook took the sidecar from {_names(plain)}, so nothing is saved"
        )


def _sidecar_and_healing_problems(status: Status, facts: Facts) -> Iterator[Problem]:
    if silent := status.silent_sidecars:
        yield Problem(
            Reason.SIDECAR_SILENT,
            f"No reports come from {counted(silent.count, 'pod')}, which cannot heal: {_listed(silent.pods)}",
        )
    suspects = {case.uid: case for case in status.healing if case.state in (State.SUSPECTED, State.REPORTED)}
    if case := next((suspects[pod.uid] for pod in _latest_first([p for p in facts.pods if p.uid in suspects])), None):
        yield Problem(Reason.CACHE_SUSPECT, f"Pod {case.pod}, key {case.files.key}: {MEANINGS[case.state]}")


def _latest_first(pods: list[Pod]) -> list[Pod]:
    """Sorts pods in a fixed order, so that the same facts name the same pod."""
    return sorted(pods, key=lambda pod: (pod.loaded_at, pod.name), reverse=True)


def _failed_load(cache: CompileCache, status: Status, facts: Facts, cut_off: list[str]) -> Problem | None:
    """Returns the latest load's failure.

    An older one no longer matters, nor does one on a store that is no longer used.
    """
    pod = max(facts.pods, key=lambda pod: (pod.loaded_at, pod.name), default=None)
    if not (pod and pod.load and pod.load.reason and pod.uses(cache)):
        return None
    if pod.name in cut_off or _is_of_a_past_outage(pod.load.reason, pod.loaded_at, facts):
        return None
    last = status.last_save
    mended = last and not last.reason and seconds(last.time) >= pod.loaded_at
    if mended and pod.load.reason in (ErrorReason.LAYER_DAMAGED, ErrorReason.SIGNING_KEY_UNUSABLE, *_STORE_ERRORS):
        return None
    outcome = "" if pod.load.reason == ErrorReason.UNKNOWN_SETTING else " could not load everything"
    return Problem(known(pod.load.reason), f"Pod {pod.name}{outcome}: {pod.load.message}")


def _names(pods: list[Pod]) -> str:
    return _listed([pod.name for pod in pods])


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
