"""The operator's two listeners.

kopf's own webhook server denies a pod on any error, refuses large ones, and drops connections to change certificates.
"""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

import kopf
import msgspec
import prometheus_client
from aiohttp import web

from compilecache.controller import metrics
from compilecache.controller.peers import LEADER_PATH
from compilecache.controller.replica import Replica, Request
from compilecache.controller.reports import Reports
from compilecache.kube.certificates import Certificates
from compilecache.kube.client import ApiError
from compilecache.kube.listeners import listening, probes
from compilecache.kube.tokens import RefusedError
from compilecache.protocol.reports import MAX_REPORT_SIZE, REPORT_PATH
from compilecache.support.objects import Object, dig
from compilecache.support.text import printable

log = logging.getLogger(__name__)

_WEBHOOKS = "namespace-true|namespace-all|pods|workloads|claim|warnings"
_MAX_REVIEW_SIZE = 8 << 20  # Twice the largest object, as in an update.


class Server:
    """The operator's listeners. kopf calls this with the function that runs its admission handlers."""

    def __init__(
        self, certificates: Certificates, replica: Replica, ports: tuple[int, int], warn: Callable[[Object], list[str]]
    ) -> None:
        """`ports` are for TLS and for plain HTTP."""
        self._warn = warn
        self._ports = ports
        self._certificates = certificates
        self._replica = replica
        self._reports = Reports(replica)

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        apps, addresses = (self.secure(fn), self.plain()), [("", port) for port in self._ports]
        async with listening(apps, addresses, self._certificates.context, shutdown_timeout=5):
            yield {}  # The chart owns the webhook configuration.
            await asyncio.Event().wait()

    def secure(self, fn: kopf.WebhookFn) -> web.Application:
        async def review(request: web.Request) -> web.Response:
            webhook = request.match_info["webhook"]
            with metrics.ADMISSION_SECONDS.labels(webhook).time():
                try:
                    asked = msgspec.json.decode(await request.read(), type=Object)
                except ValueError:
                    raise web.HTTPBadRequest from None
                return _json(await _never_denied(self._warnings if webhook == "warnings" else fn, webhook, asked))

        app = web.Application(client_max_size=_MAX_REVIEW_SIZE)
        app.add_routes([web.post(f"/{{webhook:{_WEBHOOKS}}}", review), web.post(REPORT_PATH, self._report)])
        app.add_routes([web.post(LEADER_PATH, self._from_a_follower)])
        return app

    def plain(self) -> web.Application:
        return probes(self._why_unready, prometheus_client.REGISTRY)

    async def _warnings(self, asked: Object, webhook: str) -> Object:
        """Not a handler of kopf's, which knows only the kinds that existed when it started."""
        return _allowed(asked, self._warn(asked["request"]["object"]))

    def _why_unready(self) -> str:
        if not self._certificates.is_trusted:
            return "the API server is out of reach, or does not trust our certificate"
        return (
            "" if self._replica.cluster.can_admit else "the cluster's CompileCaches and claims have not been listed yet"
        )

    async def _from_a_follower(self, request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self._certificates.peer_token}".encode()):
            raise web.HTTPUnauthorized
        return _json(await self._replica.answer(msgspec.json.decode(await request.read(), type=Request)))

    async def _report(self, request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            body = await request.clone(client_max_size=MAX_REPORT_SIZE).read()
            response = _json(await self._reports.receive(token, body, request.remote or ""))
        except (RefusedError, web.HTTPRequestEntityTooLarge) as error:
            response = web.Response(status=error.status)
        except ApiError as error:
            log.warning("cannot check who sent a report: %s", error)
            response = web.Response(status=503)
        metrics.REPORTS.labels(response.status).inc()
        return response


async def _never_denied(fn: Any, webhook: str, asked: Object) -> Object:
    try:
        answer: Object = await fn(asked, webhook=webhook)
        if answer["response"]["allowed"]:
            return answer
        cause = dig(answer, "response", "status", "message")
    except Exception as error:
        log.exception("admission failed")
        cause = repr(error)
    metrics.ADMISSIONS.labels("Error").inc()
    return _allowed(asked, [printable(f"no compile cache, because of an error in the operator: {cause}", 250)])


def _allowed(asked: Object, warnings: list[str]) -> Object:
    response = {"uid": dig(asked, "request", "uid"), "allowed": True, "warnings": warnings}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
