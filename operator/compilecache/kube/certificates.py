"""Keeps the served certificate and the API server's trust in step, whoever issues the certificate.

A new authority is trusted first and served afterwards, and the old one is trusted a while longer. So no request fails.
"""

import asyncio
import base64
import hmac
import logging
import secrets
import ssl
import tempfile

from compilecache.kube import resources
from compilecache.kube.authority import KeyPair, new_authority, new_server
from compilecache.kube.client import ApiError, Kube
from compilecache.protocol.chart import Config
from compilecache.support.clock import Clock
from compilecache.support.objects import Object, listed, mapped

log = logging.getLogger(__name__)

_INTERVAL = 5.0
_TRUST_SPREADS_IN = 3.0  # To every API server.
_OVERLAP = 120.0
_OUT_OF_TOUCH = 60.0


class Certificates:
    def __init__(self, api: Kube, config: Config, clock: Clock) -> None:
        self._kube = api
        self._clock = clock
        self._config = config
        self._served: KeyPair | None = None
        self._served_since = self._confirmed_at = 0.0
        self._current = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority = b""  # Of the served certificate.
        self.store_authority = b""
        self.expires_at = 0.0
        self.peer_token = _token_from(None)  # Replicas know each other by it.
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    @property
    def is_trusted(self) -> bool:
        """Whether the API server trusts our certificate.

        False once it has long been out of reach, since we no longer know.
        """
        return bool(self._served) and self._clock.monotonic() - self._confirmed_at < _OUT_OF_TOUCH

    async def keep_current(self) -> None:
        while True:
            try:
                await self.step()
            except (ApiError, ValueError, ssl.SSLError) as error:
                if not (isinstance(error, ApiError) and error.status == 409):
                    log.warning("cannot renew the certificate or its trust: %s", error)
            await asyncio.sleep(_INTERVAL if self._served else 0.5)

    async def step(self) -> None:
        authority, server = await self._issued()
        if self._config.store_secret:
            await self._keep_the_stores_authority()
        settled = authority == self.authority and self._clock.monotonic() - self._served_since > _OVERLAP
        if self._config.webhook_configuration:
            await self._trust(authority, alone=settled)
        if server != self._served:
            if self._served and authority != self.authority:
                await asyncio.sleep(_TRUST_SPREADS_IN)
            self._serve(server)
            self._served, self.authority, self._served_since = server, authority, self._clock.monotonic()
            self.expires_at = server.expires.timestamp()
            log.info("serving a certificate that expires on %s", server.expires.date())
        self._confirmed_at = self._clock.monotonic()

    async def _issued(self) -> tuple[bytes, KeyPair]:
        config = self._config
        path = resources.SECRETS.path(config.namespace, config.secret)
        if not (secret := await self._kube.get(path, Object)):
            if config.own_certificates and self._served:
                return self.authority, self._served  # The next `helm upgrade` brings the Secret back.
            raise ValueError(f"Secret {config.secret} does not exist")
        if not config.own_certificates:
            data = _data_of(secret)
            self.peer_token = _token_from(data.get("tls.key"))
            if missing := [name for name in ("ca.crt", "tls.crt", "tls.key") if not data.get(name)]:
                raise ValueError(f"Secret {config.secret} lacks {' and '.join(missing)}")
            return data["ca.crt"], KeyPair(data["tls.crt"], data["tls.key"])
        authority = await self._authority_in(secret, config.secret)
        self.peer_token = _token_from(authority.key)
        if self._served and self._served.is_fresh and authority.certificate == self.authority:
            return self.authority, self._served
        return authority.certificate, new_server(authority, config.host)

    async def _keep_the_stores_authority(self) -> None:
        """Every pod can reach the store, so it gets no key that the API server, a sidecar or a replica trusts."""
        name = self._config.store_secret
        if secret := await self._kube.get(resources.SECRETS.path(self._config.namespace, name), Object):
            self.store_authority = (await self._authority_in(secret, name)).certificate

    async def _authority_in(self, secret: Object, name: str) -> KeyPair:
        """Returns a Secret's authority. The operator puts a new one there if it has none that lasts."""
        data = _data_of(secret)
        if (authority := KeyPair(data.get("ca.crt", b""), data.get("ca.key", b""))).is_fresh:
            return authority
        if not self._config.webhook_configuration:
            raise ValueError(f"the operator has not put an authority into Secret {name} yet")
        authority = new_authority()
        written = {"ca.crt": _base64(authority.certificate), "ca.key": _base64(authority.key)}
        # Of two replicas, one wins.
        await self._kube.replace(resources.SECRETS.path(self._config.namespace, name), secret | {"data": written})
        return authority

    async def _trust(self, authority: bytes, alone: bool) -> None:
        path = resources.WEBHOOKS.path(name=self._config.webhook_configuration)
        if not (configuration := await self._kube.get(path, Object)):
            raise ValueError(f"MutatingWebhookConfiguration {self._config.webhook_configuration} does not exist")
        clients: list[Object] = [webhook["clientConfig"] for webhook in listed(configuration, "webhooks")]
        bundles = [base64.b64decode(client.get("caBundle", "")) for client in clients]
        if all(bundle == authority if alone else authority in bundle for bundle in bundles):
            return
        others = b"" if alone else max(bundles, key=len).replace(authority, b"").strip()
        for client in clients:
            client["caBundle"] = _base64(b"\n".join(filter(None, (authority, others))))
        await self._kube.replace(path, configuration)

    def _serve(self, server: KeyPair) -> None:
        """Serves a certificate. It gets a new context, so that one that will not load leaves the old one serving."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:
            file.write(server.key + b"\n" + server.certificate)
            file.flush()
            context.load_cert_chain(file.name)
        self._current = context


def _data_of(secret: Object) -> dict[str, bytes]:
    return {name: base64.b64decode(value) for name, value in mapped(secret, "data").items()}


def _token_from(key: bytes | None) -> str:
    return hmac.new(key, b"compilecache replica", "sha256").hexdigest() if key else secrets.token_hex()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
