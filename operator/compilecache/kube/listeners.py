"""The HTTP plumbing that the operator and the store's server share: two listeners, probes and metrics."""

import asyncio.sslproto
import resource
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import prometheus_client
from aiohttp import web

_TLS_BUFFER = 32 << 10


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


@asynccontextmanager
async def listening(
    apps: Sequence[web.Application], addresses: Sequence[tuple[str, int]], tls: ssl.SSLContext, **options: Any
) -> AsyncIterator[None]:
    """Serves two applications during the block: the first with TLS, the second without. An empty host means all."""
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER  # Each connection takes 256 KiB otherwise.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # Thousands of pods may each hold a connection.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    runners = [web.AppRunner(app, access_log=None, **options) for app in apps]
    try:
        for runner, (host, port), context in zip(runners, addresses, (tls, None), strict=True):
            await runner.setup()
            await web.TCPSite(runner, host or None, port, ssl_context=context, backlog=1024).start()
        yield
    finally:
        for runner in runners:
            await runner.cleanup()
