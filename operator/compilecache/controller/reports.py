"""Takes reports from sidecars. A token names one pod, and it is the pod's label that names the CompileCache."""

import time
from http import HTTPStatus

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.api.agent import Reply, Report
from compilecache.cache.key import hashed
from compilecache.controller import kube, sharing
from compilecache.controller.cluster import Cluster
from compilecache.controller.status import News
from compilecache.injection.summary import Pod
from compilecache.support.objects import dig, listed, mapped

_REMEMBER_FOR = 600.0


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        super().__init__(status.phrase)
        self.status = status


class Allowance(Struct):
    """A token bucket."""

    per_second: float
    burst: float
    used: float = 0
    at: float = 0

    def take(self, amount: float = 1) -> None:
        now = time.monotonic()
        self.used, self.at = max(0, self.used - (now - self.at) * self.per_second), now
        if self.used + amount > self.burst:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS)
        self.used += amount


class Reports:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reviews = Allowance(per_second=50, burst=500)  # Each costs the API server a request.
        self._senders: dict[str, tuple[str, str, str]] = {}  # By a token's hash: the pod's namespace, name and uid.
        self._allowances: dict[str, Allowance] = {}  # By a pod's uid.
        self._forget_at = 0.0

    async def receive(self, token: str, body: bytes) -> Reply:
        pod = await self._sender(token)
        allowance = self._allowances.setdefault(pod.uid, Allowance(per_second=1, burst=20))
        allowance.take()
        try:
            report = msgspec.json.decode(body, type=Report)
        except (ValueError, RecursionError):
            raise RefusedError(HTTPStatus.BAD_REQUEST) from None
        allowance.take(len(report.saves) + len(report.notices))  # Each may become an Event.
        for save in report.saves:
            self._cluster.announcer.saved(pod, save)
        for notice in report.notices:
            self._cluster.announcer.noticed(pod, notice)
        cache = self._cluster.caches.get(pod.namespace, pod.cache)
        if report.store and pod.uses(cache):
            self._cluster.heard(pod, News(store=report.store, markers=[(pod.node, report.store.markers)]))
        scope = self._cluster.history.scope(pod.namespace, pod.cache, pod.scope)
        was_ready, health = pod.uid in self._cluster.were_ready, scope.health_after(pod, report.picked_up)
        marker = sharing.latest_marker(cache.status.sharing if cache else None)
        return Reply(was_ready, pod.model.restarts, pod.is_sidecar, health, scope.ask_again_in(pod), marker)

    async def _sender(self, token: str) -> Pod:
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _REMEMBER_FOR
            self._senders, self._allowances = {}, {}
        namespace, name, uid = self._senders.get(hashed(token)) or await self._review(token)
        pod = self._cluster.pods.get(namespace, name)
        if not pod or pod.uid != uid or pod.not_injected:
            raise RefusedError(HTTPStatus.FORBIDDEN)
        self._senders[hashed(token)] = (namespace, name, uid)
        return pod

    async def _review(self, token: str) -> tuple[str, str, str]:
        if token.count(".") != 2:
            raise RefusedError(HTTPStatus.UNAUTHORIZED)
        self._reviews.take()
        review = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
        verdict = mapped(await self._cluster.kube.create(kube.TOKEN_REVIEWS.path(), review), "status")
        account = (dig(verdict, "user", "username") or "").split(":")
        name, uid = (
            listed(verdict, "user", "extra", f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid")
        )
        valid = verdict.get("authenticated") and names.TOKEN_AUDIENCE in listed(verdict, "audiences")
        if not (valid and name and uid and account[:2] == ["system", "serviceaccount"]):
            raise RefusedError(HTTPStatus.UNAUTHORIZED)
        return account[2], name[0], uid[0]
