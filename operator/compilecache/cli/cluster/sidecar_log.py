"""What a sidecar has logged. Unlike Events, that lasts as long as its pod."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.cli.cluster.access import Cluster
from compilecache.protocol.outcomes import Result, ResultCount
from compilecache.protocol.reports import Counts, Notice, Observation


class _Line(Struct):
    event: str


class SidecarLog(Struct):
    counts: list[ResultCount] | None = None  # The latest.
    observed: Observation | None = None  # Likewise.
    load: Result | None = None  # What the load has come to, if the loader could not know.
    notices: dict[str, str] = {}  # The latest for each reason.
    saves: list[Result] = []
    last_save: Result | None = None  # Once the sidecar has ended.

    @classmethod
    def fetch(cls, cluster: Cluster, pod: str) -> "SidecarLog":
        return cls.parse(cluster.log(pod, names.SIDECAR))

    @classmethod
    def parse(cls, text: str) -> "SidecarLog":
        log = cls()
        for line in text.splitlines():
            with suppress(ValueError):  # A traceback, or a later release's line.
                event = msgspec.json.decode(line, type=_Line).event
                if event == "counts":
                    log.counts = msgspec.json.decode(line, type=Counts).counts
                elif event == "observed":
                    log.observed = msgspec.json.decode(line, type=Observation)
                elif event == "notice":
                    notice = msgspec.json.decode(line, type=Notice)
                    log.notices[notice.reason] = notice.message
                elif event == "load":
                    log.load = msgspec.json.decode(line, type=Result)
                elif event == "save":
                    log.saves.append(msgspec.json.decode(line, type=Result))
                elif event == "end":
                    log.last_save = msgspec.json.decode(line, type=Result)
        return log
