"""How a follower reaches the leader: at its pod's address, over TLS, with a token that only replicas have."""

import logging
import os
import ssl
from functools import lru_cache

import aiohttp
import msgspec
from yarl import URL

from compilecache.controller.replica import Answer, Request, WordRequest
from compilecache.kube.certificates import Certificates
from compilecache.support.tls import trusting

log = logging.getLogger(__name__)

LEADER_PATH = "/v1/leader"
_TIMEOUT = 1.5  # Less than a sidecar's timeout, and the webhook's.


def identity(pod_name: str, address: str) -> str:
    """Returns a replica's name in the Lease. A restarted container is a new candidate."""
    return f"{pod_name}_{os.urandom(4).hex()}_{address}"


class Peers:
    def __init__(self, session: aiohttp.ClientSession, certificates: Certificates, host: str, port: int) -> None:
        self._session = session
        self._certificates = certificates
        self._host, self._port = host, port
        self._unreachable = ""

    async def send(self, leader: str, request: Request) -> Answer:
        hold = request.offer.hold if isinstance(request, WordRequest) else 0
        try:
            async with self._session.post(
                URL.build(scheme="https", host=leader.rpartition("_")[2], port=self._port, path=LEADER_PATH),
                data=msgspec.json.encode(request),
                headers={"Authorization": f"Bearer {self._certificates.peer_token}"},
                ssl=_trusting(self._certificates.authority),
                server_hostname=self._host,
                timeout=aiohttp.ClientTimeout(total=_TIMEOUT + hold),
                raise_for_status=True,
            ) as response:
                self._unreachable = ""
                answer: Answer = msgspec.json.decode(await response.read(), type=Answer)
                return answer
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if self._unreachable != leader:
                log.warning("cannot reach the leader %s: %r", leader, error)
            self._unreachable = leader
            return False


@lru_cache(maxsize=1)
def _trusting(authority: bytes) -> ssl.SSLContext:
    return trusting(authority.decode())
