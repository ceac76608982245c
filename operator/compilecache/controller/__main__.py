"""Puts the operator together, and runs it until any part ends."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

import aiohttp
import kopf
import prometheus_client
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config import load_incluster_config

from compilecache.api.agent import OperatorContact
from compilecache.controller import handlers, metrics, peers
from compilecache.controller.certificates import Certificates
from compilecache.controller.cluster import Cluster
from compilecache.controller.config import POD_ADDRESS, POD_NAME, Config
from compilecache.controller.kube import HttpTransport, Kube
from compilecache.controller.lease import Election
from compilecache.controller.replica import Replica
from compilecache.controller.server import Server
from compilecache.injection.containers import Installation
from compilecache.support.clock import Clock
from compilecache.support.tls import trusting


async def operate(config: Config, api: Kube, session: aiohttp.ClientSession, service_address: str) -> None:
    clock, certificates = Clock(), Certificates(api, config)
    identity = peers.identity(os.environ[POD_NAME], os.environ[POD_ADDRESS])
    replica = Replica(
        Cluster(api, config.namespaces, clock),
        Election(api, config.namespace, config.service, identity, clock),
        peers.Peers(session, certificates, config.host, config.port).send,
        config.agent_image,
    )
    prometheus_client.REGISTRY.register(metrics.StatusCollector(replica.cluster.caches.everything))
    metrics.LEADER.set_function(lambda: replica.leads)

    def installation() -> Installation:
        contact = OperatorContact(config.host, certificates.authority.decode(), service_address)
        return Installation(config.agent_image, config.agent_pull_policy, config.agent_pull_secrets, contact)

    async with asyncio.TaskGroup() as tasks:
        renewing, running = tasks.create_task(certificates.keep_current()), tasks.create_task(replica.run())
        # Standalone: kopf's own peering pauses a replica, and ours all keep answering.
        await kopf.operator(
            registry=handlers.handlers(replica, installation),
            settings=handlers.settings(Server(certificates, replica, (config.port, config.metrics_port))),
            standalone=True,
            clusterwide=not config.namespaces,
            namespaces=config.namespaces,
        )
        renewing.cancel()
        await replica.stop(running)


async def main() -> None:
    config = Config.from_environment()
    kopf.configure(debug=config.debug, log_format=kopf.LogFormat.JSON)
    if not config.debug:
        logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # It logs every handler's success.
    service_address = ""
    with suppress(OSError):
        service_address = str(socket.getaddrinfo(config.host, None)[0][4][0])
    load_incluster_config(connection := Configuration())  # type: ignore[no-untyped-call]
    connection.connection_pool_maxsize = 0  # No limit, since each named namespace takes five watches.
    async with ApiClient(connection) as client, aiohttp.ClientSession() as session:
        client.rest_client.ssl_context = trusting(Path(str(connection.ssl_ca_cert)).read_text())
        await operate(config, Kube(HttpTransport(client)), session, service_address)


asyncio.run(main())
