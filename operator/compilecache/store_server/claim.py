"""Follows the size of the store's claim, so that more room is used without a restart."""

import asyncio
import logging

from compilecache.kube import resources
from compilecache.kube.client import ApiError, Kube
from compilecache.kube.kinds import Claim
from compilecache.protocol.chart import Config
from compilecache.store_server.disk import Disk
from compilecache.support.quantities import parse_quantity

log = logging.getLogger(__name__)

_INTERVAL, _AFTER_A_FAILURE = 15.0, 2.0


async def claimed_size(api: Kube, config: Config) -> int:
    """Waits for the API server, since under too small a size a write would drop keys."""
    if not config.store_claim:
        return int(parse_quantity(config.store_size))
    while True:
        try:
            if claim := await api.get(resources.CLAIMS.path(config.namespace, config.store_claim), Claim):
                return int(parse_quantity(claim.spec.resources.requests["storage"]))
        except ApiError as error:
            log.warning("cannot read the size of claim %s: %s", config.store_claim, error)
        await asyncio.sleep(_AFTER_A_FAILURE)


async def follow_size(api: Kube, config: Config, disk: Disk) -> None:
    while True:
        await asyncio.sleep(_INTERVAL)
        disk.claimed_size = await claimed_size(api, config)
