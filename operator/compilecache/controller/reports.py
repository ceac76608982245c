"""Takes reports from sidecars. A token names one pod, and it is the pod's label that names the CompileCache."""

from contextlib import suppress
from http import HTTPStatus

import msgspec
from msgspec import Struct, structs

from compilecache.api.agent import Reply, Report
from compilecache.cache.key import hashed
from compilecache.controller import kube, tokens
from compilecache.controller.kube import ApiError
from compilecache.controller.replica import PassedOnReport, Replica
from compilecache.controller.replies import reply_to
from compilecache.controller.sidecars import PASSED_ON_EVERY
from compilecache.controller.tokens import Allowance, RefusedError
from compilecache.injection.kinds import PodObject
from compilecache.injection.summary import Pod, summarize

_FORGET_EVERY = 600.0


class _Sender(Struct):
    """A pod whose token has been reviewed."""

    namespace: str
    name: str
    uid: str
    reviewed_at: float
    allowance: Allowance
    passed_on: tuple[str, Report] | None = None  # The latest report that a leader took, and which leader.
    passed_on_at: float = 0


class Reports:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._cluster = replica.cluster
        self._now = replica.cluster.clock.monotonic
        self._requests = Allowance(per_second=50, burst=500)  # Those that reports make us send to the API server.
        self._senders: dict[str, _Sender] = {}  # By a token's hash.
        self._allowances: dict[str, Allowance] = {}  # By a pod's uid.
        self._forget_at = 0.0

    async def receive(self, token: str, body: bytes) -> Reply:
        sender = await self._sender(token)
        sender.allowance.take(self._now())
        try:
            report = msgspec.json.decode(body, type=Report)
        except (ValueError, RecursionError):
            raise RefusedError(HTTPStatus.BAD_REQUEST) from None
        sender.allowance.take(self._now(), len(report.saves) + len(report.notices))  # Each may become an Event.
        pod = await self._pod(sender, afresh=report.is_leaving)
        if pod.not_injected:
            pod, report = self._as_a_visitor(pod), Report(store=report.store, store_age=report.store_age)
        recorded = await self._pass_on(sender, pod, report)
        if not recorded and not report.healing and (report.saves or report.notices):
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE)  # The first release's sidecars drop news on any reply.
        reply = reply_to(report, pod, self._cluster.caches.get(pod.namespace, pod.cache), self._cluster.clock.now())
        return structs.replace(reply, recorded=recorded)

    def _as_a_visitor(self, pod: Pod) -> Pod:
        """A helper pod tells what the store holds after a purge or a sync, and nothing else."""
        if not (cache := self._cluster.caches.get(pod.namespace, pod.visits)):
            raise RefusedError(HTTPStatus.FORBIDDEN)
        return structs.replace(pod, cache=pod.visits, store=(cache.claim_name, cache.store_address))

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

    async def _pod(self, sender: _Sender, afresh: bool) -> Pod:
        """From the watch, unless that lacks it or may not trail."""
        pod = self._cluster.pods.get(sender.namespace, sender.name)
        is_known = bool(pod and pod.uid == sender.uid)
        if afresh or not is_known:
            with suppress(*((ApiError, RefusedError) if is_known else ())):
                self._requests.take(self._now())
                body = await self._cluster.kube.get(kube.PODS.path(sender.namespace, sender.name), PodObject)
                pod = summarize(body) if body else pod
        if not pod or pod.uid != sender.uid or (pod.not_injected and not pod.visits):
            raise RefusedError(HTTPStatus.FORBIDDEN)
        return pod

    async def _sender(self, token: str) -> _Sender:
        if self._now() >= self._forget_at:
            self._forget_at = self._now() + _FORGET_EVERY
            self._senders = {digest: sender for digest, sender in self._senders.items() if self._is_current(sender)}
            self._allowances = {sender.uid: sender.allowance for sender in self._senders.values()}
        if (digest := hashed(token)) not in self._senders:
            tokens.check_form(token)
            self._requests.take(self._now())
            pod = await tokens.review(self._cluster.kube, token)
            allowance = self._allowances.setdefault(pod.uid, Allowance(per_second=1, burst=30))
            self._senders[digest] = _Sender(pod.namespace, pod.name, pod.uid, self._now(), allowance)
        return self._senders[digest]

    def _is_current(self, sender: _Sender) -> bool:
        pod = self._cluster.pods.get(sender.namespace, sender.name)
        return bool(pod and pod.uid == sender.uid) and self._now() - sender.reviewed_at < tokens.REVIEW_HOLDS_FOR
