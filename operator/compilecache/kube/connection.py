"""A connection to the API server, through the `kubernetes` package."""

import os
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import aiohttp
import msgspec
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config import ConfigException
from kubernetes.aio.config.incluster_config import InClusterConfigLoader

from compilecache.kube.client import TIMEOUT, ApiError, Kube, Query
from compilecache.support.text import read_text

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_STREAM_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")


class Connection:
    """The Transport to a real API server. It uses the configuration's proxy, and none from the environment."""

    def __init__(self, configuration: Configuration, headers: dict[str, str] | None = None) -> None:
        configuration.connection_pool_maxsize = 0  # No limit, since each named namespace takes five watches.
        configuration.client_session_kwargs = {"trust_env": False}
        configuration.disable_strict_ssl_verification = True  # Or Python 3.13 refuses the authority of some clusters.
        self._client = ApiClient(configuration)
        self._client.user_agent = "compilecache"
        self._client.default_headers.update(headers or {})
        self._tls: ssl.SSLContext = self._client.rest_client.ssl_context
        self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # That authority may be an intermediate.
        self._authority_file = configuration.ssl_ca_cert or ""
        self._authority = read_text(self._authority_file)

    async def close(self) -> None:
        await self._client.close()

    async def request(self, method: str, path: str, query: Query, body: Any, accept: str) -> bytes:
        with _as_api_errors(method, path):
            async with await self._send(method, path, query, body, accept, TIMEOUT) as response:
                return await response.read()

    async def stream(self, path: str, query: Query, timeout: float | None) -> AsyncIterator[bytes]:
        with _as_api_errors("GET", path):
            async with await self._send("GET", path, query, None, "", timeout) as response:
                rest = b""  # aiohttp's own lines have a size limit, which one large pod can exceed.
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line

    async def web_socket(self, path: str, query: Sequence[tuple[str, str]]) -> aiohttp.ClientWebSocketResponse:
        """Opens a stream to a container. The package's own would drop the headers that impersonate a user."""
        configuration = self._client.configuration
        with _as_api_errors("GET", path):
            url, headers = await self._address_and_headers(path, query, {})
            session = self._client.rest_client.pool_manager
            assert session, "an earlier request makes it"
            return await session.ws_connect(
                url,
                protocols=_STREAM_PROTOCOLS,
                headers=headers,
                proxy=configuration.proxy,
                server_hostname=configuration.tls_server_name,
            )

    async def _send(
        self, method: str, path: str, query: Query, body: Any, accept: str, timeout: float | None
    ) -> aiohttp.ClientResponse:
        self._trust_a_new_authority()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        own = {"Accept": accept or "application/json, */*", "Content-Type": kind}
        url, headers = await self._address_and_headers(path, list(query.items()), own)
        limits = aiohttp.ClientTimeout(timeout, sock_connect=TIMEOUT)
        answer = await self._client.call_api(method, url, headers, body, _request_timeout=limits)
        response: aiohttp.ClientResponse = answer.response
        if response.status >= 300:
            text = await response.read()
            with suppress(msgspec.DecodeError):
                if (error := ApiError.of(text)).status:
                    raise error
            # It may be a proxy's, whose 404 does not show that an object is missing.
            raise ApiError(0, f"{method} {path}: {response.status} {response.reason}")
        return response

    async def _address_and_headers(
        self, path: str, query: Sequence[tuple[str, str]], headers: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        _, url, headers, _, _ = await self._client.param_serialize(
            "GET", path, query_params=list(query), header_params=headers, auth_settings=["BearerToken"]
        )
        return url, headers

    def _trust_a_new_authority(self) -> None:
        """The kubelet rewrites that file when the cluster's authority is replaced, and the package reads it once."""
        if (authority := read_text(self._authority_file)) and authority != self._authority:
            self._tls.load_verify_locations(cadata=authority)
            self._authority = authority


def as_this_pod() -> Configuration:
    """Returns the settings of the pod's service account. They name no proxy, since its API server needs none."""
    configuration = Configuration()
    try:
        InClusterConfigLoader(f"{ACCOUNT}/token", f"{ACCOUNT}/ca.crt", environ=os.environ).load_and_set(configuration)
    except ConfigException as error:
        raise ValueError(f"the pod has no service account: {error}") from None
    return configuration


@asynccontextmanager
async def in_this_cluster() -> AsyncIterator[Kube]:
    connection = Connection(as_this_pod())
    try:
        yield Kube(connection)
    finally:
        await connection.close()


@contextmanager
def _as_api_errors(method: str, path: str) -> Iterator[None]:
    try:
        yield
    except aiohttp.WSServerHandshakeError as error:
        raise ApiError(error.status, f"{method} {path}: the API server answered {error.status}") from None
    except (aiohttp.ClientError, OSError, ValueError, ConfigException) as error:
        raise ApiError(0, f"{method} {path}: {str(error) or type(error).__name__}") from error
