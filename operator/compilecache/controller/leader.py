"""The one replica that writes: status, Events, and claims from templates. All of it runs from one work queue."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct, field

from compilecache.api import names
from compilecache.api.agent import Report
from compilecache.api.resource import CompileCache, Ref, as_object
from compilecache.api.status import Pause, Problem, Reason, Recompiled
from compilecache.controller import events, kube, metrics, stuck
from compilecache.controller.cluster import Cluster
from compilecache.controller.events import Occasion
from compilecache.controller.facts import Facts, News
from compilecache.controller.healing import Evidence
from compilecache.controller.kube import ApiError
from compilecache.controller.queue import WorkQueue
from compilecache.controller.sidecars import Sidecars
from compilecache.controller.status import derive
from compilecache.controller.sweep import LONGEST_PAUSE, Missed, Sweeper
from compilecache.injection.kinds import AnyObject, Claim
from compilecache.injection.summary import Pod
from compilecache.support.text import printable

log = logging.getLogger(__name__)

_AFTER_A_WRITE, _AFTER_A_LOOK = 1.0, 0.2
_REVISIT_EVERY = 5.0  # Claims, mounts, sidecars and cold attempts become overdue with no event to say so.
_FIRST_SWEEP_WITHIN = 30.0
_EVENT_LIFE = 3600.0
_HANDOVER = 60.0  # The previous leader may not have sent the Events of its last moments.
_EVENTS_AT_ONCE, _EVENT_BACKLOG, _REMEMBERED = 20, 5000, 2000


class _Pending(Struct):
    """What the leader holds for one CompileCache."""

    stuck_pods: stuck.Finder
    news: News = field(default_factory=News)
    events: deque[Occasion] = field(default_factory=lambda: deque(maxlen=_EVENT_BACKLOG))
    told: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))  # Reports may come twice.
    surveyed_at: float = 0  # When the listing for the latest figures began.
    saved_at: float = 0
    trial_granted_for: str | None = None  # A pause's nextTrialTime.

    def is_new(self, pod: Pod, name: str) -> bool:
        """Returns True the first time that it is asked about this event of the pod."""
        if is_new := (pod.uid, name) not in self.told:
            self.told.append((pod.uid, name))
        return is_new


class Leader:
    def __init__(self, cluster: Cluster, agent_image: str) -> None:
        self._cluster = cluster
        self._agent_image = agent_image
        self._now = cluster.clock.now
        self._queue = WorkQueue()
        self._pending: dict[Ref, _Pending] = defaultdict(lambda: _Pending(stuck.Finder(cluster)))
        self._sidecars = Sidecars(self._now())
        self._sweeper = Sweeper(cluster, self._swept)
        self._swept_once: set[str] = set()
        self._leading_since, self._took_over_at = self._now(), 0.0

    @property
    def is_idle(self) -> bool:
        return self._queue.is_idle

    async def run(self, took_over_at: float) -> None:
        """`took_over_at` is when the previous leader was last alive. It has told and counted what happened before."""
        cluster, self._took_over_at = self._cluster, int(max(took_over_at, self._now() - _EVENT_LIFE))
        for pod in cluster.pods.everything():
            self._catch_up(pod, self._took_over_at - _HANDOVER)
        cluster.pods.listeners.append(self._pod_changed)
        cluster.caches.listeners.append(self._cache_changed)
        cluster.claims.listeners.append(self._claim_changed)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run())
                tasks.create_task(self._sweeper.schedule(lambda namespace: self._queue.add(self._sweep, namespace)))
                while True:
                    self._touch(cluster.caches.everything())
                    await asyncio.sleep(_REVISIT_EVERY)
        finally:
            cluster.pods.listeners.remove(self._pod_changed)
            cluster.caches.listeners.remove(self._cache_changed)
            cluster.claims.listeners.remove(self._claim_changed)

    # What any replica may ask of the leader.

    def take_report(self, pod: Pod, report: Report) -> None:
        ref, now = (pod.namespace, pod.cache), self._now()
        if (known := self._cluster.pods.get(pod.namespace, pod.name)) and known.uid == pod.uid:
            self._sidecars.note(pod, report, now)
        if not (cache := self._cluster.caches.get(*ref)):
            return
        pending, surveyed_at = self._pending[ref], now - report.store_age
        # A listing that began before another, or one that found nothing and began before a save, is out of date.
        if (figures := report.store) and pod.uses(cache):
            pending.news.markers.append((pod.node, figures.markers))
            pending.news.notes |= {each.key: each.note for each in figures.recent or () if each.note}
            if surveyed_at >= max(pending.surveyed_at, 0 if figures.keys else pending.saved_at):
                pending.news.store, pending.surveyed_at = figures, surveyed_at
        if (saving := report.saving) and pending.is_new(pod, "saving"):
            pending.news.savings[pod.uid] = saving
            metrics.count_saving(ref, saving)
        for save in report.saves:
            self._tell(pod, events.of_save(pod, save))
        for notice in (notice for notice in report.notices if notice.reason == Reason.RECOMPILED):
            message = printable(notice.message, 600)
            self._tell(pod, Occasion(pod.name, pod.uid, f"notice {notice.id}", notice.reason, message))
        self._queue.add(self._write_status, ref)

    def grant_trial(self, ref: Ref, pause: Pause) -> bool:
        """For a pause whose trial is due: whether this is the one pod that is injected, to see if it works again."""
        if self._pending[ref].trial_granted_for == pause.next_trial_time:
            return False
        self._pending[ref].trial_granted_for = pause.next_trial_time
        self._pending[ref].news.trial_at = self._now()
        self._queue.add(self._write_status, ref)
        return True

    # What the watches and the sweeps bring.

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (not new or new.uid != old.uid):
            self._sidecars.forget(old.uid)
        for pod in filter(None, (old, new)):
            self._queue.add(self._write_status, (pod.namespace, pod.cache))
        if not new:
            return
        old = old if old and old.uid == new.uid else None
        for occasion in events.in_pod(old, new):
            if occasion.at > self._now() - _EVENT_LIFE:
                self._tell(new, occasion)
        ref = (new.namespace, new.cache)
        if new.refusal and not old and self._cluster.caches.get(*ref):
            self._pending[ref].news.refusal = new.refusal
        has_failed = new.model.failures > (old.model.failures if old else 0)
        if has_failed and not new.leaving and self._cluster.caches.get(*ref):
            group = [new]
            if new.group is not None:
                group = [pod for pod in self._cluster.pods_of(ref) if (pod.scope, pod.group) == (new.scope, new.group)]
            failed = self._pending[ref].news.failed
            for pod in group:
                if not pod.leaving and (pod.uid, pod.model.failures) not in failed:
                    failed[pod.uid, pod.model.failures] = self._sidecars.with_picked_up_files(pod)

    def _cache_changed(self, old: CompileCache | None, new: CompileCache | None) -> None:
        if old and (not new or new.metadata.uid != old.metadata.uid):
            self._pending.pop(old.ref, None)
        elif old and new and new.store_location != old.store_location:
            self._pending[new.ref].news = News()
        if not new:
            return
        self._touch([new])
        for occasion in events.in_healing(old.status.healing if old else new.status.healing, new.status.healing):
            metrics.HEALINGS.labels(*new.ref, occasion.reason).inc()
            self._send_later(new.ref, occasion)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if claim := new or old:
            caches = self._cluster.caches.within(claim.metadata.namespace)
            self._touch(cache for cache in caches if cache.claim_name == claim.metadata.name)

    def _swept(self, namespace: str, before: list[Pod], after: list[Pod]) -> None:
        is_first = namespace not in self._swept_once
        since = self._took_over_at - LONGEST_PAUSE - _HANDOVER if is_first else self._now() - _EVENT_LIFE
        known = {pod.uid for pod in before}
        for pod in (pod for pod in after if pod.uid not in known):
            self._catch_up(pod, since)
        self._swept_once = {namespace, *self._swept_once.intersection(self._sweeper.missed)}
        if before != after or self._sweeper.missed[namespace].workloads:
            self._touch(self._cluster.caches.within(namespace))

    def _touch(self, caches: Iterable[CompileCache]) -> None:
        for cache in caches:
            self._queue.add(self._write_status, cache.ref)

    def _catch_up(self, pod: Pod, since: float) -> None:
        for occasion in events.in_pod(None, pod):
            if occasion.at >= self._took_over_at:
                self._tell(pod, occasion)
            elif occasion.at >= since:
                self._send_later((pod.namespace, pod.cache), occasion)

    def _tell(self, pod: Pod, occasion: Occasion) -> None:
        """Records an occasion as an Event, in the metrics and as news for the status. A repeat is dropped."""
        if not (cache := self._cluster.caches.get(*(ref := (pod.namespace, pod.cache)))):
            return
        pending, result = self._pending[ref], occasion.result
        if occasion.name == "load" and result:
            metrics.count_transfer(ref, "load", result)
        elif occasion.name == "start" and pod.startup_seconds is not None:
            start = "warm" if pod.start == "warm" else "cold"
            metrics.STARTUP.labels(*ref, start).observe(pod.startup_seconds)
            pending.news.startup[start] = pod.startup_seconds
        elif (result or occasion.reason == Reason.RECOMPILED) and not pending.is_new(pod, occasion.name):
            return
        elif result:
            metrics.count_transfer(ref, "save", result)
            if pod.uses(cache):
                pending.news.saves.append((pod.name, result))
                pending.saved_at = self._now() if result.status == "saved" else pending.saved_at
        elif occasion.reason == Reason.RECOMPILED:
            pending.news.recompiled.append(Recompiled(pod=pod.name, message=occasion.message, uids=(pod.uid,)))
        self._send_later(ref, occasion)

    def _send_later(self, ref: Ref, occasion: Occasion) -> None:
        if occasion.reason and self._cluster.caches.get(*ref):
            self._pending[ref].events.append(occasion)
            self._queue.add(self._send_events, ref)

    # The jobs of the queue.

    async def _sweep(self, namespace: str) -> float:
        if self._cluster.caches.within(namespace):
            await self._sweeper.sweep(namespace)
        return 0

    async def _send_events(self, ref: Ref) -> float:
        """A few at a time, so that a crowd of pods does not hold up other work."""
        if not (cache := self._cluster.caches.get(*ref)):
            return 0
        backlog = self._pending[ref].events
        for occasion in list(backlog)[:_EVENTS_AT_ONCE]:
            try:
                await self._cluster.kube.create(
                    kube.EVENTS.path(ref[0]), events.event(cache, occasion, self._now()), AnyObject
                )
                log.info("pod %s/%s: %s: %s", ref[0], occasion.pod, occasion.reason, occasion.message)
            except ApiError as error:
                if error.status in (0, 429) or error.status >= 500:
                    raise
                if error.status != 409 and "NamespaceTerminating" not in error.causes:
                    log.warning("cannot create an Event: %s", error)
            if backlog and backlog[0] is occasion:  # Unless an overflow has pushed it out.
                backlog.popleft()
        if backlog:
            self._queue.add(self._send_events, ref)
        return 0

    async def _write_status(self, ref: Ref) -> float:
        if not (cache := self._cluster.caches.get(*ref)):
            return 0
        has_missed = cache.status.missed_workloads or Reason.WEBHOOK_MISSED in cache.status.pods.not_injected_reasons
        awaits_sweep = ref[0] not in self._swept_once and self._now() < self._leading_since + _FIRST_SWEEP_WITHIN
        if has_missed and awaits_sweep:  # Or a new leader would first say that all is well.
            self._queue.add(self._sweep, ref[0])
            self._queue.add(self._write_status, ref)
            return _AFTER_A_LOOK
        pending = self._pending[ref]
        news, pending.news = pending.news, News()
        try:
            status = derive(cache, await self._facts(cache, news), news, self._now())
            if status == cache.status:
                return _AFTER_A_LOOK
            body = {
                **names.TYPE,
                "metadata": {"name": ref[1], "resourceVersion": cache.metadata.resource_version},
                "status": as_object(status),
            }
            await self._cluster.kube.replace(kube.CACHES.path(*ref) + "/status", body)
            return _AFTER_A_WRITE
        except Exception:
            latest = self._cluster.caches.get(*ref)
            if latest and latest.store_location == cache.store_location:
                pending.news = news.then(pending.news)
            raise

    async def _facts(self, cache: CompileCache, news: News) -> Facts:
        cluster, (namespace, name) = self._cluster, cache.ref
        claim = cluster.claims.get(namespace, cache.claim_name)
        refusal = None
        if not claim and cache.spec.storage.claim_template is not None:
            claim, refusal = await self._create_claim(cache)
        problem, phase = await cluster.judge_storage(cache, claim)
        # A warm-up may have been sent where no real pod goes, and its own command tells of its trouble.
        real_pods = [pod for pod in cluster.pods_of(cache.ref) if not pod.is_warm_up]
        stuck_pods = await self._pending[cache.ref].stuck_pods.find(cache, claim, real_pods)
        missed, pods = self._sweeper.missed.get(namespace) or Missed(), cluster.pods_of(cache.ref)
        on_this_store = [self._sidecars.with_picked_up_files(pod) for pod in pods if pod.load and pod.uses(cache)]
        failed = [pod for pod in news.failed.values() if pod.uses(cache)]
        return Facts(
            pods=pods + [pod for pod in missed.pods if pod.cache == name],
            claim_problem=refusal or problem,
            claim_phase=phase,
            claim_uid=claim.metadata.uid if claim else "",
            stuck=stuck_pods,
            agent_image=self._agent_image,
            others_on_its_store=cluster.others_on_its_store(cache),
            missed_workloads=[workload for wanted, workload in missed.workloads if wanted == name],
            silent_sidecars=self._sidecars.silent(pods, cache.status.silent_sidecars, self._now()),
            healing=Evidence(on_this_store, failed, self._sidecars.progress),
        )

    async def _create_claim(self, cache: CompileCache) -> tuple[Claim | None, Problem | None]:
        """The claim gets no owner, so that deleting a CompileCache never deletes a cache."""
        metadata = {"name": cache.claim_name, "labels": {names.CACHE: cache.metadata.name}}
        body = {"metadata": metadata, "spec": cache.spec.storage.claim_template}
        try:
            return await self._cluster.kube.create(kube.CLAIMS.path(cache.metadata.namespace), body, Claim), None
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            return None, Problem(Reason.CLAIM_NOT_FOUND, f"the claim could not be created from claimTemplate: {error}")
