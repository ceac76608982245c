"""Puts the operator together, and runs it until any part ends."""

import asyncio
import logging
import os
import socket
from contextlib import suppress

import aiohttp
import kopf
import prometheus_client
from msgspec import structs

from compilecache.api.status import Authorities
from compilecache.controller import handlers, metrics, peers, process
from compilecache.controller.admission.warnings import warnings_for
from compilecache.controller.built_in_store import BuiltInStore
from compilecache.controller.cluster import Cluster
from compilecache.controller.replica import Replica
from compilecache.controller.server import Server
from compilecache.controller.signed_stores import SignedStores
from compilecache.injection.containers import Installation
from compilecache.kube.authority import key_ids
from compilecache.kube.certificates import Certificates
from compilecache.kube.client import Kube
from compilecache.kube.connection import in_this_cluster
from compilecache.kube.election import Election
from compilecache.protocol.chart import POD_ADDRESS, POD_NAME, Config
from compilecache.protocol.pod_config import OperatorContact
from compilecache.support.clock import Clock
from compilecache.support.objects import Object


async def operate(config: Config, api: Kube, session: aiohttp.ClientSession) -> None:
    addresses = OperatorContact(
        config.host,
        "",
        _address_of(config.host),
        store_host=config.store_host,
        store_address=_address_of(config.store_host),
    )
    clock = Clock()
    certificates = Certificates(api, config, clock)
    identity = peers.identity(os.environ[POD_NAME], os.environ[POD_ADDRESS])
    replica = Replica(
        Cluster(
            api,
            config.namespaces,
            clock,
            SignedStores(api, config.namespace, f"{config.service}-signed"),
            BuiltInStore(config.namespace, config.store_labels) if config.store_host else None,
            lambda: Authorities(operator=key_ids(certificates.authority), store=key_ids(certificates.store_authority)),
        ),
        Election(api, config.namespace, config.service, identity, clock),
        peers.Peers(session, certificates, config.host, config.port).send,
        config.agent_image,
    )
    prometheus_client.REGISTRY.register(metrics.StatusCollector(replica.cluster.caches.everything))
    metrics.LEADER.set_function(lambda: replica.leads)
    metrics.CERTIFICATE_EXPIRY.set_function(lambda: certificates.expires_at)

    def installation() -> Installation:
        contact = structs.replace(
            addresses, ca=certificates.authority.decode(), store_ca=certificates.store_authority.decode()
        )
        pulling = config.agent_pull_policy, config.agent_pull_secrets
        return Installation(config.agent_image, *pulling, contact, config.defaults)

    def warn(found: Object) -> list[str]:
        return warnings_for(replica.cluster, installation(), found)

    handlers.add_admission(registry := handlers.watching(replica.cluster), replica, installation)
    async with asyncio.TaskGroup() as tasks:
        renewing = tasks.create_task(certificates.keep_current())
        await process.run(replica, registry, Server(certificates, replica, (config.port, config.metrics_port), warn))
        renewing.cancel()


async def main() -> None:
    config = Config.from_environment()
    kopf.configure(debug=config.debug, log_format=kopf.LogFormat.JSON)
    if not config.debug:
        logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # It logs every handler's success.
    async with in_this_cluster() as api, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await operate(config, api, session)


def _address_of(host: str) -> str:
    with suppress(OSError):
        return str(socket.getaddrinfo(host, None)[0][4][0]) if host else ""
    return ""


asyncio.run(main())
