"""Which ranks start together, and whether each has its graphs in the store. All of it is read from one listing.

A rank leaves a member marker at each start, which names its job and its place in it. A job's next run may have
another name, so a rank also counts the members of the jobs that it was in lately.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from compilecache.store import names, retention
from compilecache.store.names import Item, Kind

_ONE_START = 3600  # The seconds within which all ranks of a job are taken to start.


class Rank(Struct, frozen=True):
    key_id: str  # Of the shared key, whose folder holds this rank's layers too.
    id: str  # Of its own key.
    job: str
    place: str  # Equal for this rank of the job under any spec, and on any hardware.

    @classmethod
    def of(cls, member: Item) -> "Rank":
        return cls(member.key_id, member.rank, job=member.label[:16], place=member.label[16:32])

    def new_marker(self) -> str:
        return names.unique(self.key_id, 0, Kind.MEMBER, self.id, label=self.job + self.place)


class Roster:
    """The ranks that start with one of them, as that one sees them when it loads."""

    def __init__(self, items: list[Item], own: Rank) -> None:
        self.keys = retention.by_key(items)
        markers = sorted((item for item in items if item.kind == Kind.MEMBER), key=lambda item: item.blob.mtime)
        ours = [item for item in markers if (item.key_id, item.rank) == (own.key_id, own.id)]
        since = _start_of_the_recent(ours or [item for item in markers if Rank.of(item).job == own.job])
        self.outdated_markers = [item.name for item in ours if item.blob.mtime < since]
        earlier_jobs = {Rank.of(item).job for item in ours if item.blob.mtime >= since}
        jobs = {own.job, *earlier_jobs}
        recent = [item for item in markers if item.blob.mtime >= since and Rank.of(item).job in jobs]
        latest = {Rank.of(item).place: item for item in recent}
        # Whoever has held a place since our own last start counts too. After a rollback, the last rank to load would
        # otherwise see no trace of the spec that the first one saw.
        last_start = ours[-1].blob.mtime if ours else 0
        counted = [*latest.values(), *(item for item in recent if item.blob.mtime > last_start)]
        self.ranks = list({(rank.key_id, rank.id): rank for rank in [*map(Rank.of, counted), own]}.values())
        others = [item for place, item in latest.items() if place != own.place]
        self.has_others = bool(others)
        self.other_keys = sorted({item.key_id for item in others} - {own.key_id})
        # In a new job, what was completed after its first rank had loaded came too late for that one.
        loads = {Rank.of(item).place: item.blob.mtime for item in recent if Rank.of(item).job == own.job}
        self._first_load = math.inf if own.job in earlier_jobs else min(loads.values(), default=math.inf)

    @property
    def incomplete(self) -> list[Rank]:
        complete = {key_id: self._complete_ranks(self.keys[key_id]) for key_id in {rank.key_id for rank in self.ranks}}
        return [rank for rank in self.ranks if rank.id not in complete[rank.key_id]]

    def _complete_ranks(self, items: list[Item]) -> set[str]:
        generation = names.newest_generation(items)
        current = [item for item in items if item.generation == generation]
        damaged = {item.rank for item in current if item.kind == Kind.SUSPECT}
        complete = {item.rank for item in current if item.kind == Kind.COMPLETE and item.blob.mtime <= self._first_load}
        return complete - damaged


def keys_of_the_same_jobs(items: Iterable[Item], key_ids: set[str]) -> set[str]:
    """These keys, and those whose ranks have run beside theirs."""
    ranks = [Rank.of(item) for item in items if item.kind == Kind.MEMBER]
    jobs = {rank.job for rank in ranks if rank.key_id in key_ids}
    return key_ids | {rank.key_id for rank in ranks if rank.job in jobs}


def recent_members(items: Iterable[Item]) -> set[str]:
    """The member markers that are worth copying. A copy is new, so it would bring back a rank that left long ago."""
    jobs = defaultdict(list)
    for item in sorted((item for item in items if item.kind == Kind.MEMBER), key=lambda item: item.blob.mtime):
        jobs[Rank.of(item).job].append(item)
    found = set()
    for markers in jobs.values():
        since = _start_of_the_recent(markers)
        found |= {item.name for item in markers if item.blob.mtime >= since}
    return found


def _start_of_the_recent(members: list[Item]) -> float:
    """The latest start may be under way, with ranks still to come. So the one before it counts too."""
    times = [item.blob.mtime for item in members] or [0]
    return max((time for time in times if time < times[-1] - _ONE_START), default=times[0]) - _ONE_START
