"""How a load or a save went."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from compilecache.support.quantities import counted

Count = Annotated[int, Meta(ge=0, le=1 << 62)]

Seconds = Annotated[float, Meta(ge=0, le=1e6)]
Words = Annotated[str, Meta(max_length=300)]
MAX_MARKERS, MAX_WORKLOADS, RECENT_KEYS = 16, 4, 10


class ErrorReason(StrEnum):
    """Why a load or a save fell short. These are also the reasons of conditions and Events."""

    STORE_FULL = "StoreFull"
    STORE_UNWRITABLE = "StoreUnwritable"
    DELETES_DENIED = "DeletesDenied"
    STORE_UNAVAILABLE = "StoreUnavailable"
    CACHE_NOT_FOUND = "CacheNotFound"
    BUCKET_NOT_FOUND = "BucketNotFound"
    ACCESS_DENIED = "AccessDenied"
    CLOCK_SKEW = "ClockSkew"
    UNKNOWN_SETTING = "UnknownSetting"
    TIMED_OUT = "TimedOut"
    LAYER_DAMAGED = "LayerDamaged"
    LAYER_UNTRUSTED = "LayerUntrusted"
    SIGNING_KEY_UNUSABLE = "SigningKeyUnusable"
    FORMAT_TOO_NEW = "FormatTooNew"
    TOO_LARGE = "TooLarge"
    DISK_FULL = "DiskFull"
    OUT_OF_MEMORY = "OutOfMemory"
    UNREADABLE_FILES = "UnreadableFiles"
    HELD_BACK = "HeldBack"
    UNCONFIRMED = "Unconfirmed"
    CODE_UNKNOWN = "CodeUnknown"
    LOCAL_ERROR = "LocalError"
    INTERNAL_ERROR = "InternalError"


class CacheError(Exception):
    def __init__(self, reason: ErrorReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Result(Struct, frozen=True):
    """What `--json` prints, and what a pod leaves in its termination message."""

    status: Literal[
        "loaded", "miss", "saved", "skipped", "error", "listed", "verified", "pruned", "purged", "synced", "cleared"
    ]
    key: str = ""
    files: Count = 0
    bytes: Count = 0
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    message: str = ""
    reason: str = ""  # An ErrorReason: always with "error", and with another status if part of the work failed.
    unfinished: Count = 0  # Of a save: the units that were left for a later one.
    generation: Count = 0  # This and the following fields are a load's.
    contents: str = ""  # Equal for loads that restored the same files.
    differs: tuple[str, ...] = ()  # After a miss: the factors in which the nearest key differs.
    changing: Words = ""  # A factor in which alone its latest keys have all differed.
    inherited_from: str = ""  # That key, if the files came from it.
    variant: str = ""  # The id of the observed factors.
    withheld: dict[str, int] = {}  # The files that the source has and the load may not use, by the reason.
    waiting: Count = 0  # Of a pod's loader: files that are hidden until its sidecar knows what the model runs.

    @property
    def is_a_hit(self) -> bool:
        """Whether a load restored its own workload's files, and did not only inherit."""
        return self.status == "loaded" and not (self.inherited_from or self.waiting)

    def in_vain(self, cause: str) -> "Result":
        """Returns what a load comes to whose waiting files were of no use."""
        message = f"the model went without {counted(self.waiting or self.files, 'restored file')}, because {cause}"
        return Result("miss", self.key, seconds=self.seconds, message=message, reason=ErrorReason.UNCONFIRMED)

    def with_note(self, note: str, reason: str = "") -> "Result":
        """Returns a copy with the note after its message. A reason that is given replaces its own."""
        return structs.replace(self, message=f"{self.message}; {note}", reason=reason or self.reason) if note else self

    def describe(self) -> str:
        return f"{self.reason or self.status}: {self.message}" + (f" ({self.seconds:.2f}s)" if self.seconds else "")


class KeyNote(Struct, frozen=True, omit_defaults=True):
    """What a key's pods have said of it, for people. No load depends on it."""

    workloads: Annotated[tuple[Words, ...], Meta(max_length=MAX_WORKLOADS)] = ()  # The latest first.
    image: Words = ""
    hardware: Words = ""
    cold_seconds: Seconds | None = None  # This and the next are times to Ready.
    warm_seconds: Seconds | None = None
    compile_seconds: Seconds | None = None  # An estimate, by a cold pod without a probe.


class KeyFigures(Struct, frozen=True):
    key: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    bytes: Count
    last_use: Annotated[float, Meta(ge=0, le=1e11)]
    note: KeyNote = KeyNote()


class StoreFigures(Struct, frozen=True):
    keys: Count = 0
    bytes: Count = 0
    last_save: Annotated[float, Meta(ge=0, le=1e11)] | None = None  # By the store's clock.
    recent: Annotated[tuple[KeyFigures, ...], Meta(max_length=RECENT_KEYS)] = ()  # The most recently used keys.


class ResultCount(Struct, frozen=True):
    """What one pod has done with one kind of a framework's compiled results."""

    framework: Words
    kind: Words  # "graphs" or "kernels".
    restored: Count = 0
    used: Count | None = 0  # Of the restored ones. None if the node does not show reads.
    built: Count = 0

    def describe(self) -> str:
        used = "unknown" if self.used is None else self.used
        return f"{self.framework} {self.kind}: restored {self.restored}, used {used}, built {self.built}"
