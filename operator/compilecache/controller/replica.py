"""One of the operator's replicas. It always answers admissions and sidecars, and it leads while it holds the Lease."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from compilecache.api.resource import Ref
from compilecache.api.status import Pause
from compilecache.controller.cluster import Cluster
from compilecache.controller.leader import Leader
from compilecache.controller.refusals import Refusals
from compilecache.injection.summary import Pod
from compilecache.kube.election import Election
from compilecache.protocol.ranks import Offer, Word
from compilecache.protocol.reports import Report

log = logging.getLogger(__name__)

_TIME_TO_FINISH = 3.0


class PassedOnReport(Struct, tag=True):
    pod: Pod
    report: Report


class TrialRequest(Struct, tag=True):
    cache: Ref
    pause: Pause  # As the admission has just read it, since the leader's watch may trail.


class WordRequest(Struct, tag=True):
    pod: Pod
    offer: Offer


Request = PassedOnReport | TrialRequest | WordRequest  # What a follower asks of the leader.
Answer = bool | Word
Send = Callable[[str, Request], Awaitable[Answer]]  # Takes the leader's identity. False if no answer came.


class Replica:
    def __init__(self, cluster: Cluster, election: Election, send: Send, agent_image: str) -> None:
        self.cluster = cluster
        self.election = election
        self.refusals = Refusals(cluster)
        self._send = send
        self._agent_image = agent_image
        self._leader: Leader | None = None
        self._is_stopping = False

    @property
    def leads(self) -> bool:
        return self._leader is not None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
            listed = tasks.create_task(self.cluster.until_listed())
            while True:
                took_over_at = await self.election.win(may_lead=listed)
                log.info("this replica leads")
                self._leader = Leader(self.cluster, self._agent_image)
                leading = tasks.create_task(self._leader.run(took_over_at))
                try:
                    await self.election.hold()
                finally:
                    self._leader = None
                    leading.cancel()
                log.warning("this replica no longer leads")

    async def stop(self, running: asyncio.Task[None]) -> None:
        """Writes what it has been told, ends `run`, and hands the Lease on."""
        self._is_stopping = True  # Sidecars keep their news for the next leader.
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_FINISH):
                while self._leader and not self._leader.is_idle:
                    await asyncio.sleep(0.1)
        running.cancel()
        await asyncio.wait([running])
        await self.election.resign()

    async def ask_the_leader(self, request: Request) -> Answer:
        if self._leader or not self.election.holder:
            return await self.answer(request)
        return await self._send(self.election.holder, request)

    async def answer(self, request: Request) -> Answer:
        """Returns the word, or whether the report was taken or the trial granted. A follower returns False."""
        if not self._leader or self._is_stopping:
            return False
        if isinstance(request, WordRequest):
            return await self._leader.meetings.answer(request.pod, request.offer)
        if isinstance(request, TrialRequest):
            return self._leader.grant_trial(request.cache, request.pause)
        self._leader.take_report(request.pod, request.report)
        return True
