"""What a CompileCache's status is derived from."""

from msgspec import Struct, field

from compilecache.api.resource import CompileCache
from compilecache.api.status import Authorities, Problem, Recompiled, SilentSidecars
from compilecache.controller.healing.step import Evidence
from compilecache.injection.summary import Pod
from compilecache.protocol.outcomes import Result, StoreFigures

_MOST_UPDATES = 1000  # Of one kind, while status cannot be written.


class StuckPods(Struct, frozen=True):
    reason: str
    cause: str
    pods: list[str]


class TimeSaved(Struct, frozen=True):
    """How much sooner a pod was Ready than its key's cold one."""

    seconds: float
    accelerators: float = 0
    is_estimate: bool = False


class Facts(Struct):
    """What holds now."""

    pods: list[Pod] = []
    claim_problem: Problem | None = None
    claim_phase: str = "Bound"  # Or "Pending", or "WaitForFirstConsumer".
    claim_uid: str = ""
    store_up_since: float | None = None  # Of the built-in store, if that is the one. Zero while it is down.
    authorities: Authorities = Authorities()
    stuck: StuckPods | None = None
    agent_image: str = ""
    others_on_its_store: list[CompileCache] = []
    missed_workloads: list[str] = []
    awaits_sweep: bool = False  # Then missed pods and workloads are not among these facts yet.
    awaits_outcomes: bool = False  # A new leader has yet to hear which pods got the files that they waited for.
    could_keep: list[Pod] = []
    withheld: dict[str, str] = {}  # By the name of a rank that went without joint files: why.
    unused: dict[str, str] = {}  # Likewise, of a pod whose model has passed our folders by.
    silent_sidecars: SilentSidecars | None = None
    healing: Evidence = field(default_factory=lambda: Evidence([]))


class Updates(Struct):
    """What has happened since the status was last written."""

    saves: list[tuple[str, Result]] = []  # With the pod's name.
    store: StoreFigures | None = None
    startup: dict[str, float] = {}  # By "cold" and "warm".
    recompiled: list[Recompiled] = []
    markers: list[tuple[str, tuple[str, ...]]] = []  # With the node that saw them.
    failed: dict[tuple[str, int], Pod] = {}  # For healing's Evidence. By a pod's uid and its count of failures.
    trial_at: float = 0  # When a pod was injected in spite of a pause.
    refusal: str = ""  # A policy's words, once a pod without our containers has got past it.
    time_saved: dict[str, TimeSaved] = {}  # By a pod's uid, in the order in which they came.
    has_store_changed: bool = False

    def merged_with(self, later: "Updates") -> "Updates":
        return Updates(
            (self.saves + later.saves)[-_MOST_UPDATES:],
            later.store or self.store,
            self.startup | later.startup,
            (self.recompiled + later.recompiled)[-_MOST_UPDATES:],
            (self.markers + later.markers)[-_MOST_UPDATES:],
            dict(
                sorted((later.failed | self.failed).items(), key=lambda item: item[1].model.failed_at)[-_MOST_UPDATES:]
            ),
            later.trial_at or self.trial_at,
            later.refusal or self.refusal,
            dict(list((self.time_saved | later.time_saved).items())[-_MOST_UPDATES:]),
            self.has_store_changed or later.has_store_changed,
        )
