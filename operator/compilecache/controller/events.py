"""Tells of loads, saves and starts, once each: as an Event, in the metrics, and as news for the status.

An Event's name is a hash of what it tells. Whichever replica creates it first also counts it.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec import Struct, structs

from compilecache.api import names
from compilecache.api.agent import Healing, Notice, Save
from compilecache.api.outcomes import Result
from compilecache.api.remedies import REMEDIES, known, with_remedy
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason, Recompiled
from compilecache.cache.key import hashed
from compilecache.controller import metrics
from compilecache.controller.kube import EVENTS, ApiError, Kube
from compilecache.controller.status import News
from compilecache.injection.summary import Pod
from compilecache.support.objects import timestamp
from compilecache.support.text import printable

log = logging.getLogger(__name__)

_EVENT_LIFE = 3600  # A restarted operator repeats nothing, since it keeps quiet about what is older.
_BACKLOG = 10_000
_WORKERS = 4


class _Announcement(Struct):
    pod: Pod
    occasion: str
    reason: str  # Empty if it is not worth an Event.
    message: str
    record: Callable[[], None]


class Announcer:
    def __init__(
        self, kube: Kube, cache_of: Callable[[Pod], CompileCache | None], heard: Callable[[Pod, News], None]
    ) -> None:
        self._kube = kube
        self._cache_of = cache_of
        self._heard = heard
        self._queues = [asyncio.Queue[_Announcement](_BACKLOG) for _ in range(_WORKERS)]

    def pod_changed(self, old: Pod | None, pod: Pod) -> None:
        old = old if old and old.uid == pod.uid else Pod("", "", "", "")
        recently = time.time() - _EVENT_LIFE
        if pod.not_injected and not old.not_injected and pod.created > recently and pod.not_injected != Reason.DISABLED:
            self._announce(pod, "admission", pod.not_injected, "started without the cache", lambda: None)
        if pod.load and not old.load and pod.loaded_at > recently:
            self._loaded(pod, _cleaned(pod.load))
        if pod.last_save and not old.last_save and pod.last_save.at > recently:
            self.saved(pod, pod.last_save)
        # Any later, and it may be Ready for a second time, with the Event of the first time expired.
        if pod.startup_seconds is not None and old.startup_seconds is None and pod.loaded_at > recently:
            self._started(pod, pod.startup_seconds)

    def _loaded(self, pod: Pod, result: Result) -> None:
        reason = result.reason or (
            "Miss" if result.status != "loaded" else "Inherited" if result.inherited_from else "Restored"
        )
        self._announce(pod, "load", reason, _told(result), lambda: _count(pod, "load", result))

    def saved(self, pod: Pod, save: Save) -> None:
        result = _cleaned(save.result)

        def record() -> None:
            _count(pod, "save", result)
            if pod.uses(self._cache_of(pod)):
                self._heard(pod, News(saves=[(pod.name, result)]))

        reason = result.reason or ("Saved" if result.status == "saved" else "")
        self._announce(pod, f"save {save.id}", reason, _told(result), record)

    def noticed(self, pod: Pod, notice: Notice) -> None:
        message = printable(notice.message, 600)

        def record() -> None:
            if notice.reason == Reason.RECOMPILED:
                self._heard(pod, News(recompiled=Recompiled(pod=pod.name, message=message, uids=(pod.uid,))))
            else:
                metrics.HEALINGS.labels(pod.namespace, pod.cache, notice.reason).inc()

        if notice.reason in (*Healing, Reason.RECOMPILED):
            self._announce(pod, f"notice {notice.id}", notice.reason, message, record)

    def _started(self, pod: Pod, seconds: float) -> None:
        start = "warm" if pod.start == "warm" else "cold"

        def record() -> None:
            metrics.STARTUP.labels(pod.namespace, pod.cache, start).observe(seconds)
            self._heard(pod, News(startup={start: seconds}))

        self._announce(pod, "start", f"Started{start.title()}", f"Ready after {seconds:.0f}s", record)

    def _announce(self, pod: Pod, occasion: str, reason: str, message: str, record: Callable[[], None]) -> None:
        queue = self._queues[hash(pod.uid) % _WORKERS]  # One pod's news keeps its order.
        if not queue.full():
            queue.put_nowait(_Announcement(pod, occasion, reason, message, record))

    async def run(self) -> None:
        await asyncio.gather(*map(self._work, self._queues))

    async def _work(self, queue: asyncio.Queue[_Announcement]) -> None:
        while True:
            told = await queue.get()
            if (cache := self._cache_of(told.pod)) and (not told.reason or await self._is_first(cache, told)):
                told.record()

    async def _is_first(self, cache: CompileCache, told: _Announcement) -> bool:
        pod, reason, now = told.pod, told.reason, timestamp(time.time())
        about = {"apiVersion": f"{names.GROUP}/{names.VERSION}", "kind": names.KIND, "uid": cache.metadata.uid}
        event = {
            "metadata": {"name": f"{pod.cache}.{hashed([pod.uid, told.occasion])}"},
            "involvedObject": about | {"namespace": pod.namespace, "name": pod.cache},
            "related": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Warning" if reason in (*REMEDIES, *Healing) else "Normal",
            "reason": str(reason),
            "message": with_remedy(reason, f"Pod {pod.name}: {told.message}"),
            "source": {"component": "compilecache"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._kube.create(EVENTS.path(pod.namespace), event)
        except ApiError as error:
            if error.status == 409:
                return False
            if "is being terminated" not in str(error):
                log.warning("cannot create an Event: %s", error)
        log.info("pod %s/%s: %s: %s", pod.namespace, pod.name, reason, told.message)
        return True


def _cleaned(result: Result) -> Result:
    return structs.replace(
        result,
        key=printable(result.key, 32),
        message=printable(result.message, 600),
        reason=str(known(result.reason or ("?" if result.status == "error" else ""))),
    )


def _told(result: Result) -> str:
    return f"{result.message} (key {result.key or 'unknown'}, {result.seconds:.2f}s)"


def _count(pod: Pod, operation: str, result: Result) -> None:
    labels = (pod.namespace, pod.cache)
    (metrics.LOADS if operation == "load" else metrics.SAVES).labels(*labels, result.status, result.reason).inc()
    metrics.BYTES.labels(*labels, operation).inc(result.bytes)
    metrics.DURATION.labels(*labels, operation).observe(result.seconds)
