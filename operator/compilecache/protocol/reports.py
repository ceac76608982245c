"""What a sidecar reports to the operator, and what it is told in reply."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from compilecache.protocol.outcomes import Result, ResultCount, Seconds, StoreFigures

REPORT_PATH = "/v1/report"
MAX_REPORT_SIZE = 64 << 10
MAX_SAVES_PER_REPORT = 8


class Save(Struct, frozen=True):
    """One save, as it is reported. The latest is also the sidecar's termination message."""

    id: Annotated[str, Meta(max_length=32)]  # So that one that arrives twice counts once.
    at: float
    result: Result
    loaded: Result | None = None  # In the termination message: as in a Report.


class HealingStep(StrEnum):
    """The reasons of healing's Events. The first release's sidecars send them as notices."""

    SET_ASIDE = "SetAside"
    QUARANTINED = "Quarantined"
    CACHE_KEPT = "CacheKept"


class Order(StrEnum):
    """What healing has a sidecar do."""

    NONE = ""
    SET_ASIDE = "SetAside"  # Remove the restored files, and publish nothing until the next order.
    STAY_COLD = "StayCold"  # Publish again, but pick nothing up.
    RESTORE = "Restore"  # Pick the files up again.
    QUARANTINE = "Quarantine"  # Start the generation after the bad one, and publish everything there.


class HealingProgress(Struct, frozen=True):
    done: str = Order.NONE  # The latest order that was carried out.
    at: Annotated[float, Meta(ge=0, le=1e11)] = 0  # By the node's clock, as are a container's times.
    quiet_for: float | None = None  # In a cold attempt with no probe: seconds since the model last compiled.


class Notice(Struct, frozen=True):
    id: Annotated[str, Meta(max_length=32)]
    reason: str  # A HealingStep, or Recompiled.
    message: str


class PickUp(Struct, frozen=True):
    at: float
    generation: Annotated[int, Meta(ge=0, lt=1 << 53)]  # It goes into a status, which must stay writable.


class Counts(Struct, frozen=True):
    """A line of the sidecar's log, written whenever the counts change."""

    counts: list[ResultCount]


class Observation(Struct, frozen=True):
    """A line of the sidecar's log, written whenever the observed factors change."""

    factors: dict[str, str]
    causes: dict[str, str] = {}  # Why a factor is not known.


class TimeSaved(Struct, frozen=True):
    """How much sooner a pod was Ready than its key's cold one."""

    seconds: Seconds
    accelerators: Annotated[float, Meta(ge=0, le=4096)] = 0


class Report(Struct, frozen=True):
    saves: Annotated[list[Save], Meta(max_length=MAX_SAVES_PER_REPORT)] = []
    notices: Annotated[list[Notice], Meta(max_length=MAX_SAVES_PER_REPORT)] = []
    store: StoreFigures | None = None
    picked_up: PickUp | None = None  # The latest, in every report: it makes even a cold pod a warm one.
    healing: HealingProgress | None = None  # In every report, except the first release's.
    store_age: Annotated[float, Meta(ge=0, le=1e6)] = 0  # Seconds since the listing for `store` began.
    is_leaving: bool = False  # The answer decides the last save, so it must not come from a watch that trails.
    time_saved: TimeSaved | None = field(default=None, name="saving")  # Once per pod. Older sidecars use this name.
    loaded: Result | None = None  # What the load came to, in every report, if the loader could not know.
    # A report with this only asks for the image. It is answered once a model that started at this time has one.
    model_started_at: float | None = None


class Health(Struct, frozen=True):
    """The model's state, from which the first release's sidecars judge a cold attempt.

    Later ones read only `bad_generation`.
    """

    failures: int = 0
    is_down: bool = False
    set_aside: bool = False
    works: bool = False
    quiet_needed: float = 0
    bad_generation: int = 0  # The one to replace, or zero.


class Reply(Struct, frozen=True):
    was_ready: bool
    restarts: int
    is_sidecar: bool
    health: Health
    ask_again_in: float
    marker: str = ""  # The store's, as another pod saw it last. A pod that saw no such marker looks again.
    order: str = Order.NONE
    recorded: bool = True  # False if the report did not reach the leader.
    startup_seconds: float | None = None  # The pod's time to Ready, if its model got there at the first attempt.
    image_id: str = ""  # This and `started_at` are of the model's latest attempt.
    started_at: float = 0
