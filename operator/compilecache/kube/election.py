"""Leader election on a Lease. No replica's clock is compared with another's: each times how long it stays unchanged."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import structs

from compilecache.api.fields import ApiStruct
from compilecache.kube import resources
from compilecache.kube.client import ApiError, Kube
from compilecache.kube.kinds import AnyObject, Metadata
from compilecache.support.clock import Clock
from compilecache.support.objects import seconds

log = logging.getLogger(__name__)

_INTERVAL = 2.0
_GIVE_UP_AFTER, _DURATION = 7.0, 10  # A leader that cannot renew stops well before another may take over.


class _Spec(ApiStruct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = _DURATION
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(AnyObject, frozen=True):
    spec: _Spec = _Spec()


class Election:
    def __init__(self, api: Kube, namespace: str, name: str, identity: str, clock: Clock) -> None:
        self._kube = api
        self._namespace, self._name = namespace, name
        self._identity = identity
        self._clock = clock
        self._lease: _Lease | None = None
        self._changed_at = clock.monotonic()

    @property
    def holder(self) -> str:
        """The leader's identity, as last seen. It may have died since."""
        return self._lease.spec.holder_identity if self._lease else ""

    async def win(self, may_lead: asyncio.Future[None]) -> float:
        """Follows the Lease until it is ours. Returns the time at which the previous leader was last alive."""
        while True:
            try:
                await self._read()
                has_expired = self._clock.monotonic() - self._changed_at >= _DURATION
                if may_lead.done() and (has_expired or self.holder in ("", self._identity)):
                    last_alive = seconds(self._lease.spec.renew_time) if self._lease else 0
                    await self._write(self._identity)
                    return last_alive or self._clock.now()
            except ApiError as error:
                if error.status == 409:  # Another replica has won just now. See which.
                    continue
                log.warning("cannot take part in the election: %s", error)
            await asyncio.sleep(_INTERVAL)

    async def hold(self) -> None:
        """Renews the Lease, and returns once it may no longer be ours."""
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(self._changed_at + _GIVE_UP_AFTER - self._clock.monotonic()):
                    await asyncio.sleep(_INTERVAL)
                    if not await self._renew():
                        return

    async def resign(self) -> None:
        """Gives the Lease up, so that another replica need not wait for it to expire."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_INTERVAL):
                await self._read()
                if self.holder == self._identity:
                    await self._write("")

    async def _renew(self) -> bool:
        """Renews the Lease. It tries until that works, or returns False once the Lease is another's."""
        while True:
            try:
                await self._write(self._identity)
                return True
            except ApiError as error:
                if error.status == 404 or (error.status == 409 and await self._is_taken()):
                    return False
                log.warning("cannot renew the Lease: %s", error)
            await asyncio.sleep(_INTERVAL / 4)

    async def _is_taken(self) -> bool:
        """Whether another replica holds the Lease.

        A conflict may also be with our own renewal, whose answer was lost.
        """
        with suppress(ApiError):
            await self._read()
        return self.holder != self._identity

    async def _read(self) -> None:
        lease = await self._kube.get(resources.LEASES.path(self._namespace, self._name), _Lease)
        if lease != self._lease:
            self._lease, self._changed_at = lease, self._clock.monotonic()

    async def _write(self, holder: str) -> None:
        old, sent_at = self._lease or _Lease(metadata=Metadata(name=self._name)), self._clock.monotonic()
        spec = _Spec(
            holder_identity=holder,
            renew_time=datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            lease_transitions=old.spec.lease_transitions + (holder not in ("", self.holder)),
        )
        body = structs.replace(old, spec=spec)
        if self._lease:
            written = await self._kube.replace(resources.LEASES.path(self._namespace, self._name), body)
            self._lease = msgspec.convert(written, _Lease)
        else:
            self._lease = await self._kube.create(resources.LEASES.path(self._namespace), body, _Lease)
        self._changed_at = sent_at
