"""Puts the operator together, and runs it until any part ends."""

import asyncio
import logging
import socket
from contextlib import suppress

import kopf
import prometheus_client
from kubernetes.aio.client import ApiClient
from kubernetes.aio.config import load_incluster_config

from compilecache.api.agent import OperatorContact
from compilecache.controller import handlers, metrics
from compilecache.controller.certificates import Certificates
from compilecache.controller.cluster import Cluster
from compilecache.controller.config import Config
from compilecache.controller.kube import Kube
from compilecache.controller.reconcile import keep_status_current
from compilecache.controller.reports import Reports
from compilecache.controller.server import Server
from compilecache.controller.sweep import keep_in_step
from compilecache.injection.containers import Installation


async def operate(config: Config, api: Kube, address: str) -> None:
    cluster, certificates = Cluster(api, config.namespaces), Certificates(api, config)
    prometheus_client.REGISTRY.register(metrics.StatusCollector(cluster.caches.everything))

    def installation() -> Installation:
        contact = OperatorContact(config.host, certificates.authority.decode(), address)
        return Installation(config.agent_image, config.agent_pull_policy, config.agent_pull_secrets, contact)

    def why_unready() -> str:
        if not certificates.is_trusted:
            return "the API server is out of reach, or does not trust our certificate"
        return "" if cluster.synced else "the cluster's objects have not been listed yet"

    async with asyncio.TaskGroup() as tasks:
        loops = (
            certificates.keep_current(),
            keep_in_step(cluster),
            keep_status_current(cluster),
            cluster.announcer.run(),
        )
        running = [tasks.create_task(loop) for loop in loops]
        # Standalone: a replica that peering has paused would go on answering from stale knowledge.
        await kopf.operator(
            registry=handlers.handlers(cluster, installation),
            settings=handlers.settings(Server(certificates.context, Reports(cluster), why_unready)),
            standalone=True,
            clusterwide=not config.namespaces,
            namespaces=config.namespaces,
        )
        for task in running:
            task.cancel()


async def main() -> None:
    config = Config.from_environment()
    kopf.configure(debug=config.debug, log_format=kopf.LogFormat.JSON)
    if not config.debug:
        logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # It logs every handler's success.
    address = ""
    with suppress(OSError):
        address = str(socket.getaddrinfo(config.host, None)[0][4][0])
    load_incluster_config()  # type: ignore[no-untyped-call]
    async with ApiClient() as client:
        await operate(config, Kube(client), address)


asyncio.run(main())
