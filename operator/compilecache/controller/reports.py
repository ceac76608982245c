"""Takes reports from sidecars. A token names one pod, and it is the pod's label that names the CompileCache."""

from contextlib import suppress
from http import HTTPStatus

import msgspec
from msgspec import Struct, field, structs

from compilecache.api import names
from compilecache.api.agent import Reply, Report
from compilecache.cache.key import hashed
from compilecache.controller import kube
from compilecache.controller.kube import ApiError
from compilecache.controller.replica import PassedOnReport, Replica
from compilecache.controller.replies import reply_to
from compilecache.controller.sidecars import PASSED_ON_EVERY
from compilecache.injection.kinds import PodObject
from compilecache.injection.summary import Pod, summarize

_REVIEW_HOLDS_FOR = 86400.0  # A token's life. It also ends with its pod, which every report checks.
_FORGET_EVERY = 600.0


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        super().__init__(status.phrase)
        self.status = status


class _Allowance(Struct):
    """A token bucket."""

    per_second: float
    burst: float
    used: float = 0
    at: float = 0

    def take(self, now: float, amount: float = 1) -> None:
        self.used, self.at = max(0, self.used - (now - self.at) * self.per_second), now
        if self.used + amount > self.burst:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS)
        self.used += amount


class _User(Struct):
    username: str = ""
    extra: dict[str, list[str]] = {}


class _Verdict(Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = field(default_factory=_User)


class _TokenReview(Struct):
    status: _Verdict


class _Sender(Struct):
    """A pod whose token has been reviewed."""

    namespace: str
    name: str
    uid: str
    reviewed_at: float
    allowance: _Allowance
    passed_on: tuple[str, Report] | None = None  # The latest report that a leader took, and which leader.
    passed_on_at: float = 0


class Reports:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._cluster = replica.cluster
        self._now = replica.cluster.clock.monotonic
        self._requests = _Allowance(per_second=50, burst=500)  # Those that reports make us send to the API server.
        self._senders: dict[str, _Sender] = {}  # By a token's hash.
        self._allowances: dict[str, _Allowance] = {}  # By a pod's uid.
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
        recorded = await self._pass_on(sender, pod, report)
        if not recorded and not report.healing and (report.saves or report.notices):
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE)  # The first release's sidecars drop news on any reply.
        reply = reply_to(report, pod, self._cluster.caches.get(pod.namespace, pod.cache), self._cluster.clock.now())
        return structs.replace(reply, recorded=recorded)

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
        if not pod or pod.uid != sender.uid or pod.not_injected:
            raise RefusedError(HTTPStatus.FORBIDDEN)
        return pod

    async def _sender(self, token: str) -> _Sender:
        if self._now() >= self._forget_at:
            self._forget_at = self._now() + _FORGET_EVERY
            self._senders = {digest: sender for digest, sender in self._senders.items() if self._is_current(sender)}
            self._allowances = {sender.uid: sender.allowance for sender in self._senders.values()}
        if (digest := hashed(token)) not in self._senders:
            namespace, name, uid = await self._review(token)
            allowance = self._allowances.setdefault(uid, _Allowance(per_second=1, burst=30))
            self._senders[digest] = _Sender(namespace, name, uid, self._now(), allowance)
        return self._senders[digest]

    def _is_current(self, sender: _Sender) -> bool:
        pod = self._cluster.pods.get(sender.namespace, sender.name)
        return bool(pod and pod.uid == sender.uid) and self._now() - sender.reviewed_at < _REVIEW_HOLDS_FOR

    async def _review(self, token: str) -> tuple[str, str, str]:
        if token.count(".") != 2:
            raise RefusedError(HTTPStatus.UNAUTHORIZED)
        self._requests.take(self._now())
        review = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
        verdict = (await self._cluster.kube.create(kube.TOKEN_REVIEWS.path(), review, _TokenReview)).status
        account = verdict.user.username.split(":")
        name, uid = (verdict.user.extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
        valid = verdict.authenticated and names.TOKEN_AUDIENCE in verdict.audiences
        if not (valid and name and uid and account[:2] == ["system", "serviceaccount"]):
            raise RefusedError(HTTPStatus.UNAUTHORIZED)
        return account[2], name[0], uid[0]
