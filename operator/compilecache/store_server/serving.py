"""The store's two listeners: TLS for pods, and plain HTTP for probes and metrics."""

import asyncio
import signal
import ssl
from collections.abc import Callable

from compilecache.kube.listeners import listening, probes
from compilecache.store_server import metrics
from compilecache.store_server.authorizer import Authorizer
from compilecache.store_server.disk import Disk
from compilecache.store_server.routes import Routes

_IDLE_CONNECTIONS_LAST, _TIME_TO_FINISH = 5.0, 10.0


async def serve(
    disk: Disk,
    authorizer: Authorizer,
    tls: ssl.SSLContext,
    has_certificate: Callable[[], bool],
    addresses: list[tuple[str, int]],
) -> None:
    """Serves until SIGTERM. An empty host stands for all addresses."""

    def why_unready() -> str:
        if not has_certificate():
            return "there is no certificate yet"
        return "" if authorizer.is_ready else "the cluster's CompileCaches and pods have not been listed yet"

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    metrics.CAPACITY.set_function(lambda: disk.capacity)
    metrics.REGISTRY.register(metrics.UseCollector(lambda: disk.used))
    apps = Routes(disk, authorizer).application(), probes(why_unready, metrics.REGISTRY)
    timeouts = {"keepalive_timeout": _IDLE_CONNECTIONS_LAST, "shutdown_timeout": _TIME_TO_FINISH}
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(authorizer.run())
        async with listening(apps, addresses, tls, **timeouts):
            await stop.wait()
        watching.cancel()
