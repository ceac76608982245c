"""When files may be published, and which. Both decisions are pure, and the same for a pod, `run` and the Python API."""

import math
from enum import Enum, auto
from functools import cached_property

from msgspec import Struct

from compilecache.engine.root import Record

_QUIET = 3.0
_DRAIN_QUIET = 1.0  # If the model uses up the grace period, the sidecar is left with two seconds.
_LONG_QUIET = 30.0  # For when we cannot see whether a file is still open, or whether the model works.


class WorkloadState(Enum):
    """What is known of the process that compiles."""

    UNCHECKED = "nothing will say whether it works"  # A pod without a probe, or the command of `run`.
    WORKS = "it has been Ready, or has ended well"
    UNPROVEN = "the model is not known to have been Ready"  # Its files may be the reason.
    UNKNOWN = "the operator is out of reach, and only it knows whether the model has been Ready"


class Phase(Enum):
    RUNNING = auto()  # The compilers may be at work.
    DRAINING = auto()  # The pod is being deleted, and the model still runs.
    ENDED = auto()  # The compilers have stopped.


class OnContention(Enum):
    """What a saver does while others upload to its key."""

    WAIT = auto()  # Waits for them, and then saves what is left.
    DEFER = auto()  # Leaves the units for a later save.
    PROCEED = auto()  # Uploads, unless several of them have the very same units. A last save does this.


class Timing(Struct, frozen=True):
    quiet: float = 0  # How long a unit must have gone without a write.
    running: bool = False  # The compilers may be at work, so a unit with no check of its own needs longer.
    on_contention: OnContention = OnContention.WAIT
    observed_at: float = math.inf  # When the key was last seen to hold. What was written since may be another's.
    settled_at: float = math.inf  # When all ranks were last known to have finished compiling.


AT_REST = Timing()  # Nothing is compiling.


def timing_for(workload: WorkloadState, phase: Phase) -> Timing | None:
    """Returns the waits that apply to a save, or None while nothing may be published.

    A workload that can show that it works publishes once it has.
    """
    if workload == WorkloadState.UNPROVEN:
        return None
    usual = {Phase.RUNNING: _QUIET, Phase.DRAINING: _DRAIN_QUIET, Phase.ENDED: 0}[phase]
    return Timing(
        _LONG_QUIET if workload == WorkloadState.UNKNOWN else usual,
        running=phase != Phase.ENDED,
        on_contention=OnContention.DEFER if phase == Phase.RUNNING else OnContention.PROCEED,
    )


class Decision(Enum):
    """Whether a unit is published, and why."""

    NEW = "not in the store"
    CHANGED = "changed since it was restored or saved"
    STORED = "in the store already, maybe as another pod's version"
    PURGED = "from before the key was purged"
    DROPPED = "retired, and deleted from the store"
    UNLISTED = "has a folder that cannot be listed"
    EMPTIED = "empty where the stored version is not"
    RECENT = "written too recently"
    OPEN = "open for writing"
    INCOMPLETE = "incomplete or locked"
    RANKS_AT_WORK = "other ranks may still be compiling theirs"
    CROWDED = "other savers are at work"

    @cached_property
    def publishes(self) -> bool:
        return self in (Decision.NEW, Decision.CHANGED)

    @cached_property
    def is_unfinished(self) -> bool:
        """Whether a later save should look at the unit again."""
        return self in (Decision.EMPTIED, Decision.RECENT, Decision.OPEN, Decision.INCOMPLETE)


class UnitFacts(Struct, gc=False):
    """What is known of a local unit. A fact that costs a read has a harmless default until it is looked up."""

    generation: int  # The key's.
    record: Record | None = None  # The stored version that the unit descends from.
    stored_revision: int = 0  # Zero if the store lacks the unit.
    write_once: bool = False
    checks_itself: bool = False  # `is_whole` tells a finished unit from one that is being written.
    was_dropped: bool = False
    is_listed: bool = True
    was_emptied: bool = False
    has_changed: bool = True
    quiet_for: float = math.inf
    is_unobserved: bool = False
    is_open: bool | None = False  # None if that cannot be told.
    is_whole: bool = True

    @property
    def revision(self) -> int:
        """The revision that the unit would be published as."""
        return max(1, self.record.revision + self.has_changed) if self.record else 1


def decide(unit: UnitFacts, timing: Timing) -> Decision:
    if unit.record and unit.record.generation < unit.generation:
        return Decision.PURGED
    if unit.stored_revision >= unit.revision or (unit.stored_revision and unit.write_once):
        return Decision.STORED
    if unit.was_dropped and not unit.has_changed:
        return Decision.DROPPED
    if not unit.is_listed:
        return Decision.UNLISTED
    if unit.was_emptied:
        return Decision.EMPTIED
    if unit.is_unobserved or unit.quiet_for < _quiet_needed(unit, timing):
        return Decision.RECENT
    if unit.is_open:
        return Decision.OPEN
    if not unit.is_whole:
        return Decision.INCOMPLETE
    return Decision.CHANGED if unit.stored_revision else Decision.NEW


def _quiet_needed(unit: UnitFacts, timing: Timing) -> float:
    if unit.checks_itself or not timing.running:
        return timing.quiet
    return max(timing.quiet, _LONG_QUIET if unit.is_open is None else _QUIET)
