"""A CompileCache's next status, as a pure function of its last one, the facts and the updates."""

from collections import Counter

from msgspec import structs

from compilecache.api.resource import CompileCache
from compilecache.api.status import (
    ChangingFactor,
    Keeper,
    LastSave,
    Pods,
    Reason,
    Recompiled,
    Startup,
    Status,
    Store,
    StoredKey,
)
from compilecache.controller import healing
from compilecache.controller.status import sharing, stuck
from compilecache.controller.status.conditions import conditions
from compilecache.controller.status.facts import Facts, StuckPods, Updates
from compilecache.injection.summary import Pod
from compilecache.keys.key import hashed, matches_any
from compilecache.protocol.outcomes import ErrorReason, KeyFigures, Result, StoreFigures
from compilecache.protocol.remedies import advice_on
from compilecache.support.objects import seconds, timestamp
from compilecache.support.quantities import format_size
from compilecache.support.text import printable

_PODS_REMEMBERED = 16
_WORKLOADS_NAMED, _FACTORS_NAMED = 20, 5
_ADVICE_LASTS = 7 * 86400


def derive(cache: CompileCache, facts: Facts, updates: Updates, now: float) -> Status:
    store_id = hashed([cache.claim_name, facts.claim_uid, cache.store_address])
    cache = structs.replace(cache, status=_of_this_store(cache, store_id))
    old = cache.status
    last_save, store = old.last_save, _store(updates.store) if updates.store else old.store
    for pod, result in updates.saves:
        last_save = _last_save_after(last_save, pod, result, facts.pods, now)
        if result.status == "saved" and store and not store.keys:
            store = None  # Those figures are from before the save, and the report of newer ones may be lost.
    recompiled = _still_here([*filter(None, [old.recompiled]), *updates.recompiled], facts.pods)
    refused = (
        StuckPods(Reason.POLICY_REFUSED, f"a policy refuses injected pods: {updates.refusal}", [])
        if updates.refusal
        else None
    )
    status = Status(
        observed_generation=cache.metadata.generation,
        agent_image=facts.agent_image,
        pods=_counts(facts.pods, recompiled),
        missed_workloads=tuple(sorted(facts.missed_workloads)[:_WORKLOADS_NAMED]),
        store_id=store_id,
        store=store,
        keeper=_keeper(old.keeper, facts.could_keep, updates),
        keys=tuple(map(_stored_key, updates.store.recent)) if updates.store else old.keys,
        sharing=sharing.updated(cache, updates.markers, now),
        last_save=last_save,
        changing_factors=_changing_factors(cache, facts.pods, now),
        recompiled=recompiled,
        paused=stuck.pause(cache, facts.stuck or refused, facts.pods, updates.trial_at, now),
        silent_sidecars=facts.silent_sidecars,
        authorities=facts.authorities if facts.authorities.operator else old.authorities,
        healing=healing.advance(old.healing, facts.healing, str(cache.spec.healing or "Off"), now),
        startup=_startup(old.startup, updates),
    )
    if facts.awaits_outcomes:
        counts = structs.replace(status.pods, warm=old.pods.warm, inherited=old.pods.inherited, cold=old.pods.cold)
        status = structs.replace(status, pods=counts)
    status = structs.replace(status, conditions=conditions(cache, status, facts, now))
    return _with_what_was_missed(status, old) if facts.awaits_sweep else status


def _with_what_was_missed(status: Status, old: Status) -> Status:
    """Keeps what the previous leader said of missed pods and workloads. A new one would first say that all is well."""
    reasons = dict(status.pods.not_injected_reasons)
    if missed := old.pods.not_injected_reasons.get(Reason.WEBHOOK_MISSED):
        reasons[str(Reason.WEBHOOK_MISSED)] = missed
    degraded = {each.type: each for each in old.conditions if (each.type, each.status) == ("Degraded", "True")}
    return structs.replace(
        status,
        pods=structs.replace(status.pods, not_injected=sum(reasons.values()), not_injected_reasons=reasons),
        missed_workloads=old.missed_workloads,
        conditions=tuple(degraded.get(each.type, each) for each in status.conditions),
    )


def _of_this_store(cache: CompileCache, store_id: str) -> Status:
    """Returns the status without what it says of an earlier store."""
    old = cache.status
    is_same = old.store_id in ("", store_id)
    return old if is_same else structs.replace(old, store=None, keys=(), sharing=None, last_save=None, healing=())


def _still_here(records: list[Recompiled], pods: list[Pod]) -> Recompiled | None:
    """Joins the records, without the pods that have gone."""
    if not records:
        return None
    uids = {uid for record in records for uid in record.uids}
    if not (left := {pod.name: pod.uid for pod in pods if pod.uid in uids}):
        return None
    latest = records[-1]
    return structs.replace(
        latest, pod=latest.pod if latest.pod in left else max(left), uids=tuple(sorted(left.values()))
    )


def _changing_factors(cache: CompileCache, pods: list[Pod], now: float) -> tuple[ChangingFactor, ...]:
    seen = [
        ChangingFactor(factor=factor, message=f"Pod {pod.name}: {advice_on(factor)}", time=timestamp(pod.loaded_at))
        for pod in pods
        if pod.load and (factor := printable(pod.load.changing, 80))
    ]
    by_time = sorted([*cache.status.changing_factors, *seen], key=lambda each: (each.time, each.message))
    return tuple(
        each
        for each in {each.factor: each for each in by_time}.values()
        if now - seconds(each.time) < _ADVICE_LASTS and not matches_any(each.factor, cache.spec.key.ignore)
    )[-_FACTORS_NAMED:]


def _counts(pods: list[Pod], recompiled: Recompiled | None) -> Pods:
    starts = Counter(pod.start for pod in pods)
    reasons = Counter(str(pod.not_injected) for pod in pods if pod.not_injected)
    return Pods(
        warm=starts["warm"],
        inherited=sum(pod.start == "warm" and bool(pod.load and pod.load.inherited_from) for pod in pods),
        recompiled=len(recompiled.uids) if recompiled else 0,
        cold=starts["cold"],
        load_failed=starts["failed"],
        not_injected=reasons.total(),
        not_injected_reasons=dict(reasons),
    )


def _store(figures: StoreFigures) -> Store:
    saved = timestamp(figures.last_save) if figures.last_save else None
    return Store(keys=figures.keys, bytes=figures.bytes, size=format_size(figures.bytes), last_save_time=saved)


def _keeper(old: Keeper | None, candidates: list[Pod], updates: Updates) -> Keeper | None:
    """Returns the pod that looks after the store. It stays the same until a better one comes, or it goes."""

    def drawbacks(pod: Pod) -> tuple[bool, bool, bool, float, str]:
        return pod.leaving, pod.read_only, not old or pod.uid != old.uid, pod.created, pod.name

    if not (pod := min(candidates, key=drawbacks, default=None)):
        return None
    has_changed = updates.has_store_changed or any(save.status == "saved" for _, save in updates.saves)
    return Keeper(pod=pod.name, uid=pod.uid, store_changes=(old.store_changes if old else 0) + has_changed)


def _stored_key(figures: KeyFigures) -> StoredKey:
    note = figures.note
    return StoredKey(
        key=figures.key,
        workloads=tuple(map(printable, note.workloads)),
        image=printable(note.image),
        hardware=printable(note.hardware),
        bytes=figures.bytes,
        size=format_size(figures.bytes),
        last_use_time=timestamp(figures.last_use),
        cold_seconds=None if note.cold_seconds is None else round(note.cold_seconds),
        warm_seconds=None if note.warm_seconds is None else round(note.warm_seconds),
    )


def _startup(old: Startup, updates: Updates) -> Startup:
    earlier = [*old.counted_before, *filter(None, [old.last_counted])]
    saved = [each for uid, each in updates.time_saved.items() if uid not in earlier]
    counted = [uid for uid in earlier if uid not in updates.time_saved] + list(updates.time_saved)
    # All of this write's are remembered, since they come again if its answer is lost.
    counted = counted[-max(_PODS_REMEMBERED, len(updates.time_saved)) :]
    return Startup(
        cold_seconds=round(updates.startup["cold"]) if "cold" in updates.startup else old.cold_seconds,
        warm_seconds=round(updates.startup["warm"]) if "warm" in updates.startup else old.warm_seconds,
        seconds_saved=old.seconds_saved + round(sum(each.seconds for each in saved)),
        accelerator_seconds_saved=old.accelerator_seconds_saved
        + round(sum(each.seconds * each.accelerators for each in saved)),
        estimated_seconds=old.estimated_seconds + round(sum(each.seconds for each in saved if each.is_estimate)),
        last_counted=counted[-1] if counted else None,
        counted_before=tuple(counted[:-1]),
    )


def _last_save_after(last: LastSave | None, pod: str, result: Result, pods: list[Pod], now: float) -> LastSave | None:
    # Holding back is no fault of the store's.
    failure = "" if result.reason == ErrorReason.HELD_BACK else result.reason
    if result.status == "saved" or failure:
        return LastSave(pod=pod, time=timestamp(now), message=result.message, reason=failure or None)
    if result.reason:
        return last
    # Having nothing to save proves nothing about another pod's failure, for as long as that pod is there to retry.
    if last and last.reason and not any(other.name == last.pod != pod and not other.finished for other in pods):
        return None
    return last
