"""Healing's record of one pod or group, kept in the CompileCache's status. controller/healing draws the states."""

from enum import StrEnum
from typing import Annotated

from compilecache.api.fields import ApiStruct, Time, doc


class State(StrEnum):
    FAILING = "Failing"
    EXCUSED = "Excused"
    RECOVERED = "Recovered"
    REPORTED = "Reported"
    REPLACING = "Replacing"
    REPLACED = "Replaced"
    SETTING_ASIDE = "SettingAside"
    TRYING_COLD = "TryingCold"
    INNOCENT = "Innocent"
    KEPT = "Kept"
    SUSPECTED = "Suspected"
    QUARANTINING = "Quarantining"
    QUARANTINED = "Quarantined"


class HealingStep(StrEnum):
    """The reasons of healing's Events."""

    SET_ASIDE = "SetAside"
    QUARANTINED = "Quarantined"
    CACHE_KEPT = "CacheKept"


MEANINGS = {
    State.FAILING: "the model, or another rank of its group, has failed on restored files",
    State.EXCUSED: "the model keeps failing, but a pod has served on the same files, so it restarts warm",
    State.RECOVERED: "the model works again, and keeps the credit for having served in case the outage returns",
    State.REPORTED: "the model keeps failing on restored files, and spec.healing allows no cold attempt",
    State.REPLACING: "pods keep failing on restored files, so the next ones start cold",
    State.REPLACED: "the pod has ended, and a later one has shown whether the cache was the cause",
    State.SETTING_ASIDE: "the model keeps failing, so the sidecar is told to remove the restored files",
    State.TRYING_COLD: "the model keeps failing, so its cache was set aside for a cold attempt",
    State.INNOCENT: "the cold attempt failed too, so the cache is not the cause",
    State.KEPT: "the stored cache stays, since other pods run well on it or the cold attempt proved nothing",
    State.SUSPECTED: "the cold attempt worked; the stored cache is replaced if another pod fails on it and works cold",
    State.QUARANTINING: "a second cold attempt worked, so the sidecar is told to replace the stored cache",
    State.QUARANTINED: "a second cold attempt worked, so its files replace the stored cache for all",
}


class Files(ApiStruct, frozen=True):
    key: Annotated[str, doc("Their key.")] = ""
    variant: Annotated[str, doc("The id of the observed factors that they were restored for.")] = ""
    generation: Annotated[int, doc("The key's generation. Zero if nothing was restored.")] = 0
    contents: Annotated[str, doc("Equal for loads that restored the same files.")] = ""
    load_time: Annotated[Time | None, doc("When they were restored.")] = None


class Failure(ApiStruct, frozen=True):
    time: Annotated[Time | None, doc("When the attempt ended.")] = None
    seconds: Annotated[int, doc("How long it had run.")] = 0
    was_ready: Annotated[bool, doc("Whether it had become Ready.")] = False


class Case(ApiStruct, frozen=True):
    pod: Annotated[str, doc("The pod's name.")]
    uid: Annotated[str, doc("The pod's uid.")]
    scope: Annotated[str, doc("Equal for a pod, its replacements and the ranks of its group.")]
    state: Annotated[State, doc("Where healing stands with this pod.")]
    since: Annotated[Time, doc("When the state began.")]
    group: Annotated[str | None, doc("If the pod stands for all ranks of a group: which one of its scope's.")] = None
    files: Annotated[Files, doc("The files in question.")] = Files()
    failure: Annotated[Failure, doc("The latest failure on them, of this pod or of one that it stands for.")] = (
        Failure()
    )
    failures: Annotated[int, doc("This pod's own failures in a row.")] = 0
    first_failure_time: Annotated[Time | None, doc("When the first of those ended.")] = None
    failures_seen: Annotated[int, doc("Its failures in all, as far as they have been counted.")] = 0
    served_seconds: Annotated[int, doc("Its longest attempt on those files that became Ready.")] = 0
