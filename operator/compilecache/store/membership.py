"""Which ranks start together, and whether each has its graphs in the store. All of it is read from one listing.

A rank leaves a member marker at each start, which names its job and its place in it. A job's next run may have
another name, so a rank also counts the members of the jobs that it was in lately.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from compilecache.store import names
from compilecache.store.names import Item, Kind, Part

_ONE_START = 3600  # The seconds within which all ranks of a job are taken to start.


class Rank(Struct, frozen=True):
    key_id: str  # Of the shared key, whose folder holds this rank's layers too.
    part: Part
    job: str
    place: str  # Equal for this rank of the job under any spec, and on any hardware.

    @classmethod
    def of(cls, member: Item) -> "Rank":
        return cls(member.key_id, member.part, job=member.label[:16], place=member.label[16:32])

    def new_marker(self) -> str:
        return names.unique(self.key_id, 0, Kind.MEMBER, self.part, label=self.job + self.place)


class _Start(Struct, frozen=True):
    """What a member marker says."""

    rank: Rank
    time: float
    marker: str


class Membership:
    """The ranks that start with one rank, as that rank sees them when it loads."""

    def __init__(self, items: list[Item], own: Rank) -> None:
        self.keys = names.by_key(items)
        starts = _starts(items)
        ours = [start for start in starts if (start.rank.key_id, start.rank.part) == (own.key_id, own.part)]
        since = _recent_since(ours or [start for start in starts if start.rank.job == own.job])
        self.outdated_markers = [start.marker for start in ours if start.time < since]

        earlier_jobs = {start.rank.job for start in ours if start.time >= since}
        jobs = {own.job, *earlier_jobs}
        recent = [start for start in starts if start.time >= since and start.rank.job in jobs]
        latest = {start.rank.place: start.rank for start in recent}
        others = [rank for rank in latest.values() if rank.place != own.place]
        self.has_others = bool(others)
        self.other_keys = sorted({rank.key_id for rank in others} - {own.key_id})

        # A rank that has started since our own last start counts even if another has taken its place. Otherwise, after
        # a rollback, the first rank to load would count the failed spec's ranks and the last would not.
        last_start = ours[-1].time if ours else 0
        counted = [*latest.values(), *(start.rank for start in recent if start.time > last_start), own]
        self.ranks = list({(rank.key_id, rank.part): rank for rank in counted}.values())

        # In a new job, what was completed after its first rank had loaded came too late for that one.
        loads = {start.rank.place: start.time for start in recent if start.rank.job == own.job}
        self._first_load = math.inf if own.job in earlier_jobs else min(loads.values(), default=math.inf)

    @property
    def incomplete(self) -> list[Rank]:
        complete = {key_id: self._complete_ranks(self.keys[key_id]) for key_id in {rank.key_id for rank in self.ranks}}
        return [rank for rank in self.ranks if rank.part not in complete[rank.key_id]]

    def _complete_ranks(self, items: list[Item]) -> set[Part]:
        damaged = {item.part for item in names.current(items, Kind.SUSPECT)}
        complete = {item.part for item in names.current(items, Kind.COMPLETE) if item.blob.mtime <= self._first_load}
        return complete - damaged


def keys_of_the_same_jobs(items: Iterable[Item], key_ids: set[str]) -> set[str]:
    """Returns these keys, and those whose ranks have run beside theirs."""
    ranks = [start.rank for start in _starts(items)]
    jobs = {rank.job for rank in ranks if rank.key_id in key_ids}
    return key_ids | {rank.key_id for rank in ranks if rank.job in jobs}


def recent_members(items: Iterable[Item]) -> set[str]:
    """Returns the member markers that are worth copying.

    A copy is new, so it would bring back a rank that left long ago.
    """
    jobs = defaultdict(list)
    for start in _starts(items):
        jobs[start.rank.job].append(start)
    found = set()
    for starts in jobs.values():
        since = _recent_since(starts)
        found |= {start.marker for start in starts if start.time >= since}
    return found


def _starts(items: Iterable[Item]) -> list[_Start]:
    """Returns what the member markers say, the earliest first."""
    starts = (_Start(Rank.of(item), item.blob.mtime, item.name) for item in items if item.kind == Kind.MEMBER)
    return sorted(starts, key=lambda start: start.time)


def _recent_since(starts: list[_Start]) -> float:
    """Returns the time from which markers count.

    The latest start may still be under way, so the one before it counts too.
    """
    times = [start.time for start in starts] or [0]
    return max((time for time in times if time < times[-1] - _ONE_START), default=times[0]) - _ONE_START
