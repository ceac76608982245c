"""Runs one replica beside kopf, and ends the two in order."""

import asyncio

import kopf

from compilecache.controller.replica import Replica

_TIME_TO_END = 5.0


async def run(
    replica: Replica,
    registry: kopf.OperatorRegistry,
    server: kopf.WebhookServerProtocol | None = None,
    stop: asyncio.Event | None = None,
) -> None:
    """Runs until SIGTERM or `stop`, or until a part fails.

    `kopf.operator` would cancel the leader before it has written what it was told. And for that it needs kopf's watch.
    """
    namespaces = replica.cluster.namespaces
    tasks: list[asyncio.Task[object]] = [running := asyncio.create_task(replica.run())]
    if stop:
        tasks.append(asyncio.create_task(stop.wait()))
    try:
        tasks += await kopf.spawn_tasks(
            registry=registry,
            settings=_settings(server),
            standalone=True,  # kopf's own peering pauses a replica, and ours all keep answering.
            clusterwide=not namespaces,
            namespaces=namespaces,
        )
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await replica.stop(running)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_TIME_TO_END)  # kopf may swallow a cancellation.
    for task in ended:
        task.result()


def _settings(server: kopf.WebhookServerProtocol | None) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.admission.server = server
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.chunk_size = None
    settings.process.ultimate_exiting_timeout = None  # The kubelet sees to that.
    return settings
