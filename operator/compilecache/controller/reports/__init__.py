"""Takes reports from sidecars. A token names one pod, and it is the pod's label that names the CompileCache."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from msgspec import Struct, structs

from compilecache.controller.replica import PassedOnReport, Replica
from compilecache.controller.reports.replies import reply_to
from compilecache.controller.status.sidecars import PASSED_ON_EVERY
from compilecache.injection.summary import Pod, summarize
from compilecache.kube import resources
from compilecache.kube.client import ApiError
from compilecache.kube.kinds import PodObject
from compilecache.kube.tokens import PodIdentity, RateLimit, RefusedError, Reviews
from compilecache.protocol.reports import Reply, Report
from compilecache.support.text import decoded

_LONGEST_HOLD = 2.0  # Of a question for the image. A sidecar waits for three seconds.


class _Sender(Struct):
    """A pod whose token has been reviewed."""

    rate_limit: RateLimit
    passed_on: tuple[str, Report] | None = None  # The latest report that a leader took, and which leader.
    passed_on_at: float = 0


class Reports:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._cluster = replica.cluster
        self._now = replica.cluster.clock.monotonic
        # For the pods that reports make us fetch from the API server.
        self._requests = RateLimit(per_second=50, burst=500)
        self._reviews = Reviews(self._cluster.kube, self._cluster.clock, self._is_watched, self._forget_gone_senders)
        self._senders: dict[PodIdentity, _Sender] = {}
        self._changes: dict[str, asyncio.Event] = {}  # By the uid of a pod whose sidecar waits for one.
        self._cluster.pods.listeners.append(self._pod_changed)

    async def receive(self, token: str, body: bytes, address: str = "") -> Reply:
        identity = await self._reviews.identity(token, address)
        sender = self._senders.setdefault(identity, _Sender(RateLimit(per_second=1, burst=30)))
        sender.rate_limit.take(self._now())
        if not (report := decoded(body, Report)):
            raise RefusedError(HTTPStatus.BAD_REQUEST)
        sender.rate_limit.take(self._now(), len(report.saves) + len(report.notices))  # Each may become an Event.
        pod = await self._pod(identity, afresh=report.is_leaving)
        if report.model_started_at is not None:
            pod = await self._once_started(pod, report.model_started_at)
            return reply_to(report, pod, self._cluster.caches.get(pod.namespace, pod.cache), self._cluster.clock.now())
        if pod.not_injected:
            pod, report = self._as_a_helper(pod), Report(store=report.store, store_age=report.store_age)
        recorded = await self._pass_on(sender, pod, report)
        if not recorded and not report.healing and (report.saves or report.notices):
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE)  # The first release's sidecars drop news on any reply.
        reply = reply_to(report, pod, self._cluster.caches.get(pod.namespace, pod.cache), self._cluster.clock.now())
        return structs.replace(reply, recorded=recorded)

    async def _once_started(self, pod: Pod, since: float) -> Pod:
        """Returns the pod as soon as the kubelet names the image of a model that started at that time or later."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_HOLD):
                while not (pod.model.image_id and pod.model.started_at + 1 > since):
                    await self._changes.setdefault(pod.uid, asyncio.Event()).wait()
                    latest = self._cluster.pods.get(pod.namespace, pod.name)
                    pod = latest if latest and latest.uid == pod.uid else pod
        return pod

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            if change := self._changes.pop(pod.uid, None):
                change.set()

    def _as_a_helper(self, pod: Pod) -> Pod:
        """Returns a helper pod as one of its CompileCache's. It may only report what the store holds."""
        if not (cache := self._cluster.caches.get(pod.namespace, pod.helper_for)):
            raise RefusedError(HTTPStatus.FORBIDDEN)
        return structs.replace(pod, cache=pod.helper_for, store=cache.store_location)

    async def _pass_on(self, sender: _Sender, pod: Pod, report: Report) -> bool:
        message = (self._replica.election.holder, report)
        if (
            message == sender.passed_on
            and self._now() - sender.passed_on_at < PASSED_ON_EVERY
            and not pod.model.failures
        ):
            return True
        if recorded := await self._replica.ask_the_leader(PassedOnReport(pod, report)):
            sender.passed_on, sender.passed_on_at = message, self._now()
        return recorded

    async def _pod(self, sender: PodIdentity, afresh: bool) -> Pod:
        """Returns the sender's pod from the watch. It asks the API server if the watch lacks it, or with `afresh`."""
        pod = self._cluster.pods.get(sender.namespace, sender.name)
        is_known = self._is_watched(sender)
        if afresh or not is_known:
            with suppress(*((ApiError, RefusedError) if is_known else ())):
                self._requests.take(self._now())
                body = await self._cluster.kube.get(resources.PODS.path(sender.namespace, sender.name), PodObject)
                pod = summarize(body) if body else pod
        if not pod or pod.uid != sender.uid or (pod.not_injected and not pod.helper_for):
            raise RefusedError(HTTPStatus.FORBIDDEN)
        return pod

    def _is_watched(self, sender: PodIdentity) -> bool:
        pod = self._cluster.pods.get(sender.namespace, sender.name)
        return bool(pod and pod.uid == sender.uid)

    def _forget_gone_senders(self) -> None:
        self._senders = {identity: sender for identity, sender in self._senders.items() if self._is_watched(identity)}
