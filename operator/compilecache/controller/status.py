"""A CompileCache's status, as a pure function.

Every replica watches the same pods, and whatever only one has heard goes into the status itself. So they agree.
"""

from collections import Counter

from msgspec import Struct, field, structs

from compilecache.api.outcomes import Result, StoreFigures
from compilecache.api.resource import CompileCache
from compilecache.api.status import LastSave, Pods, Recompiled, Startup, Status, Store
from compilecache.controller import sharing, stuck
from compilecache.controller.conditions import conditions
from compilecache.controller.facts import Facts
from compilecache.injection.summary import Pod
from compilecache.support.objects import timestamp
from compilecache.support.quantities import format_size


class News(Struct):
    """What this replica has heard and not yet written."""

    saves: list[tuple[str, Result]] = field(default_factory=list)  # With the pod's name.
    store: StoreFigures | None = None
    startup: dict[str, float] = field(default_factory=dict)  # By "cold" and "warm".
    recompiled: Recompiled | None = None
    markers: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)  # With the node that saw them.

    def then(self, later: "News") -> "News":
        saves, startup = (self.saves + later.saves)[-100:], self.startup | later.startup
        markers = (self.markers + later.markers)[-100:]
        return News(saves, later.store or self.store, startup, _joined(self.recompiled, later.recompiled), markers)


def derive(cache: CompileCache, facts: Facts, news: News, now: float) -> Status:
    old = cache.status
    last_save = old.last_save
    for pod, result in news.saves:
        last_save = _after(last_save, pod, result, facts.pods, now)
    recompiled = _still_here(_joined(old.recompiled, news.recompiled), facts.pods)
    status = Status(
        observed_generation=cache.metadata.generation,
        pods=_counts(facts.pods, recompiled),
        store=_store(news.store) if news.store else old.store,
        sharing=sharing.after(cache, news.markers, now),
        last_save=last_save,
        recompiled=recompiled,
        paused=stuck.pause(cache, facts.stuck, facts.pods, now),
        startup=Startup(
            cold_seconds=round(news.startup["cold"]) if "cold" in news.startup else old.startup.cold_seconds,
            warm_seconds=round(news.startup["warm"]) if "warm" in news.startup else old.startup.warm_seconds,
        ),
    )
    return structs.replace(status, conditions=conditions(cache, status, facts, now))


def _joined(earlier: Recompiled | None, later: Recompiled | None) -> Recompiled | None:
    return structs.replace(later, uids=earlier.uids + later.uids) if earlier and later else later or earlier


def _still_here(recompiled: Recompiled | None, pods: list[Pod]) -> Recompiled | None:
    """Without the pods that have gone. The first release recorded one name, and no uids."""
    if not recompiled:
        return None
    uids = set(recompiled.uids)
    left = {pod.name: pod.uid for pod in pods if (pod.uid in uids if uids else pod.name == recompiled.pod)}
    if not left:
        return None
    named = recompiled.pod if recompiled.pod in left else max(left)
    return structs.replace(recompiled, pod=named, uids=tuple(sorted(left.values())))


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


def _after(last: LastSave | None, pod: str, result: Result, pods: list[Pod], now: float) -> LastSave | None:
    if result.status == "saved" or result.reason:
        return LastSave(pod=pod, time=timestamp(now), message=result.message, reason=result.reason or None)
    # Having nothing to save proves nothing about another pod's failure, for as long as that pod is there to retry.
    if last and last.reason and not any(other.name == last.pod != pod and not other.finished for other in pods):
        return None
    return last
