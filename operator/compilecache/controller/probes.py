"""What the kubelet and Prometheus ask of a server."""

from collections.abc import Callable

import prometheus_client
from aiohttp import web


def probes(why_unready: Callable[[], str], registry: prometheus_client.CollectorRegistry) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        why = why_unready()
        return web.Response(text=why or "ok", status=503 if why else 200)

    async def exported(_: web.Request) -> web.Response:
        return web.Response(body=prometheus_client.generate_latest(registry), content_type="text/plain; version=0.0.4")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", exported)])
    return app
