"""What the operator and a pod's agent tell each other. Pods outlive operators, so fields are only ever added."""

from collections.abc import Mapping
from enum import StrEnum
from itertools import count, takewhile
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from compilecache.api.names import CONFIG_VARIABLE
from compilecache.api.outcomes import Result, ResultCount, Seconds, StoreFigures

REPORT_PATH = "/v1/report"
STORES_PATH = "/v1/stores"  # On the built-in store's server.
MAX_REPORT_SIZE = 64 << 10
MAX_SAVES_PER_REPORT = 8


class ObservedVolume(Struct, frozen=True, array_like=True):
    factor: str  # Such as code:/app or config:/etc/model.
    path: str  # Where the agent has it.


class ObservedVariables(Struct, frozen=True, omit_defaults=True):
    """The variables that one container reads from ConfigMaps. The agent has each ConfigMap as a folder."""

    owner: str = ""  # What their factors begin with. Empty for the model.
    files: dict[str, str] = {}  # A variable that refers to a key -> that key's file.
    folders: tuple[tuple[str, str], ...] = ()  # From envFrom, with the prefix of each.
    left_out: tuple[str, ...] = ()  # Patterns for variables of those folders that never count.
    counted: tuple[str, ...] = ()  # Patterns for those that count all the same.


class Observed(Struct, frozen=True, omit_defaults=True):
    """What a pod's spec does not show, and its agent has to observe."""

    image: Literal["tag", "digest", "ignored"] = "digest"
    fetches: bool = False
    scripts: tuple[str, ...] = ()  # Shell scripts that the command names. One on a volume may fetch code too.
    code: tuple[ObservedVolume, ...] = ()
    config: tuple[ObservedVolume, ...] = ()
    variables: tuple[ObservedVariables, ...] = ()
    ignore: tuple[str, ...] = ()  # key.ignore.
    caches: tuple[str, ...] = ()  # Folders in which the model keeps compile caches itself. They are not its code.

    @property
    def is_in_the_spec(self) -> bool:
        """Whether the spec alone says what the model runs."""
        return not (self.image == "tag" or self.fetches or self.code or self.config or self.variables)


class PodConfig(Struct, frozen=True, omit_defaults=True):
    """What the agent needs to know. It is fixed at admission, so that loads and saves never depend on the operator."""

    container: str
    store: str  # A folder or a URL.
    factors: dict[str, str]
    size_cap: int
    load_timeout: float
    claim: str = ""
    grace_period: float = 30
    signs: bool = False
    trusted_keys: tuple[str, ...] = ()
    max_size: int | None = None
    max_age: float | None = None
    read_only: bool = False
    exclude: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # Of extra caches, whose owners may expect them to exist.
    header_folder: str = ""  # The one in the root that the model has as Inductor's default folder.
    rank_labels: tuple[str, ...] = ()  # Labels that give a rank, beside the controllers' own.
    is_alone: bool = False  # In a LeaderWorkerSet whose groups are of one pod.
    any_uid: bool = False  # The model's uid is not known.
    await_ready: bool = False
    inherit: bool = True
    inherit_graphs: bool = False
    observed: Observed = Observed()
    is_checked_engine: bool = False
    former_factors: dict[str, str | None] = {}  # Where the first release's differ from `factors`. None if it had none.
    former_rank_labels: tuple[str, ...] = ()
    # The pod's name and the time of its admission, which tell a copy from the pod.
    admitted: tuple[str, float] = ("", 0)
    live_sharing: bool = False
    skips_load: bool = field(default=False, name="on_trial")  # To show whether the cache made the pods before it fail.
    uncached: dict[str, str] = {}  # Framework -> the variable that the model sets itself.
    hidden: tuple[str, ...] = ()  # The model's mounts that our variables keep a framework from using.
    # The model's runAsUser and runAsNonRoot, as the webhook last saw them.
    model_user: tuple[int | None, bool] | None = None
    opened_claim: bool = False  # The pod listed the claim as read-only, and we moved that to its own mounts.
    given_security: tuple[str, ...] = ()  # The fields of agent.securityContext.
    workload: str = ""  # This and `image` only describe the key to people.
    image: str = ""
    accelerators: float = 0
    is_warm_up: bool = False
    extra_units: tuple[tuple[str, str], ...] = ()  # Each extra cache's folder, and the pattern of its units.
    seeds: tuple[tuple[str, str], ...] = ()  # Each one's folder in the image, and its place in the root.
    # The names that we added to the model. The first release did not record them.
    added_variables: tuple[str, ...] | None = None


def config_variable(part: int) -> str:
    """Returns the name of a part of the config. A variable holds at most 128 KiB, so a large config takes several."""
    return f"{CONFIG_VARIABLE}_{part}" if part else CONFIG_VARIABLE


def config_text(variables: Mapping[str, str | None]) -> str:
    return "".join(takewhile(bool, (variables.get(config_variable(part)) or "" for part in count())))


class OperatorContact(Struct, frozen=True, omit_defaults=True):
    host: str
    ca: str
    address: str = ""  # For pods that do not use the cluster's DNS.
    port: int = 443
    maybe_plain: bool = False  # Another webhook has once turned this sidecar into a plain init container.
    store_host: str = ""  # The built-in store's, if there is one.
    store_ca: str = ""  # An authority of its own, so that its key is good for nothing else.
    store_address: str = ""
    store_port: int = 443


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
