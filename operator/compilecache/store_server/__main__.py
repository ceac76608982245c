"""Puts the store's server together, and runs it until SIGTERM."""

import asyncio
import logging

from compilecache.kube.certificates import Certificates
from compilecache.kube.connection import in_this_cluster
from compilecache.protocol.chart import Config
from compilecache.store_server.authorizer import Authorizer
from compilecache.store_server.claim import claimed_size, follow_size
from compilecache.store_server.disk import Disk
from compilecache.store_server.serving import serve
from compilecache.support.clock import Clock
from compilecache.support.heap import share_one_heap

_DATA = "/data"


async def main() -> None:
    config = Config.from_environment()
    logging.basicConfig(level=logging.DEBUG if config.debug else logging.INFO)
    async with in_this_cluster() as api, asyncio.TaskGroup() as tasks:
        certificates, authorizer = Certificates(api, config, Clock()), Authorizer(api, config.namespaces, Clock())
        disk = Disk(_DATA, await claimed_size(api, config), authorizer.tenants)
        renewing = tasks.create_task(certificates.keep_current())
        following = tasks.create_task(follow_size(api, config, disk))
        addresses = [("", config.port), ("", config.metrics_port)]
        await serve(disk, authorizer, certificates.context, lambda: bool(certificates.authority), addresses)
        renewing.cancel()
        following.cancel()


share_one_heap()
asyncio.run(main())
