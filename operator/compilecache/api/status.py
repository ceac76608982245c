"""What the operator writes in a CompileCache."""

from enum import StrEnum
from typing import Annotated

from msgspec import Struct, field

from compilecache.api.fields import ApiStruct, Time, doc, schema
from compilecache.api.healing import Case


class Reason(StrEnum):
    """Why a pod goes without a cache, or without part of one. Failed loads and saves give an ErrorReason instead."""

    CACHE_NOT_FOUND = "CacheNotFound"
    DISABLED = "Disabled"
    STORE_NOT_ENABLED = "StoreNotEnabled"
    CLAIM_NOT_FOUND = "ClaimNotFound"
    CLAIM_NOT_SHAREABLE = "ClaimNotShareable"
    CLAIM_UNBOUND = "ClaimUnbound"
    STORE_NOT_SHARED = "StoreNotShared"
    STORE_USED_TWICE = "StoreUsedTwice"
    CONTAINER_NOT_FOUND = "ContainerNotFound"
    POD_UNSUPPORTED = "PodUnsupported"
    LIMIT_RANGE_EXCEEDED = "LimitRangeExceeded"
    QUOTA_EXCEEDED = "QuotaExceeded"
    AGENT_IMAGE_UNAVAILABLE = "AgentImageUnavailable"
    AGENT_FAILING = "AgentFailing"
    VOLUME_UNMOUNTABLE = "VolumeUnmountable"
    VOLUME_UNREACHABLE = "VolumeUnreachable"
    POLICY_REFUSED = "PolicyRefused"
    WEBHOOK_MISSED = "WebhookMissed"
    TEMPLATE_NOT_ANNOTATED = "TemplateNotAnnotated"
    VARIABLE_ALREADY_SET = "VariableAlreadySet"
    SIDECAR_DROPPED = "SidecarDropped"
    RECOMPILED = "Recompiled"
    NOT_CACHED = "NotCached"
    WITHHELD = "Withheld"
    SIDECAR_SILENT = "SidecarSilent"
    CUT_OFF = "CutOff"
    CACHE_SUSPECT = "CacheSuspect"


class Problem(Struct, frozen=True):
    reason: str
    message: str


class Condition(ApiStruct, frozen=True):
    type: Annotated[str, doc("Ready, StorageReady, Populated or Degraded.")]
    status: Annotated[str, schema(enum=["True", "False", "Unknown"]), doc("Whether it holds.")]
    reason: Annotated[str, doc("The cause, for programs.")]
    message: Annotated[str, doc("The cause and the remedy, for people.")]
    last_transition_time: Annotated[Time, doc("When its status last changed.")]
    observed_generation: Annotated[int, doc("The generation that it speaks of.")]


class Pods(ApiStruct, frozen=True):
    warm: Annotated[int, doc("Restored a cache, their own key's or an inherited one.")] = 0
    inherited: Annotated[int, doc("Of the warm ones, those that got kernels from another key.")] = 0
    recompiled: Annotated[int, doc("Of the warm ones, those that compiled again what they got.")] = 0
    cold: Annotated[int, doc("Found nothing under their key.")] = 0
    load_failed: Annotated[int, doc("Started cold because the load failed.")] = 0
    not_injected: Annotated[int, doc("Asked for this cache and run without it.")] = 0
    not_injected_reasons: Annotated[dict[str, int], doc("The same pods, by reason.")] = field(default_factory=dict)


class Store(ApiStruct, frozen=True):
    keys: Annotated[int, doc("Keys that hold layers.")] = 0
    bytes: Annotated[int, doc("The size of all layers, compressed.")] = 0
    size: Annotated[str, doc("The same, for people.")] = "0B"
    last_save_time: Annotated[Time | None, doc("When the newest layer was written, by the store's clock.")] = None


class Keeper(ApiStruct, frozen=True):
    pod: Annotated[str, doc("Its name.")]
    uid: Annotated[str, doc("Its uid.")]
    store_changes: Annotated[int, doc("Rises when pods have changed the store, and it should look again.")] = 0


class MarkerSeen(ApiStruct, frozen=True):
    marker: Annotated[str, doc("The marker that identifies a store.")]
    node: Annotated[str, doc("The node from which it was seen.")]


class Sharing(ApiStruct, frozen=True):
    markers_seen: Annotated[
        tuple[MarkerSeen, ...], doc("The different markers that pods have seen, the latest last.")
    ] = field(default=(), name="sightings")
    split_time: Annotated[Time | None, doc("When two of them last proved to exist side by side.")] = None


class LastSave(ApiStruct, frozen=True):
    pod: Annotated[str, doc("The pod that tried it.")]
    time: Annotated[Time, doc("When the operator heard of it.")]
    message: Annotated[str, doc("What happened.")]
    reason: Annotated[str | None, doc("Set if all or part of it failed.")] = None


class Recompiled(ApiStruct, frozen=True):
    pod: Annotated[str, doc("One such pod: the latest, for as long as it exists.")]
    message: Annotated[str, doc("Which frameworks did, and the likely cause.")]
    uids: Annotated[tuple[str, ...], doc("Those of all such pods.")] = ()


class Pause(ApiStruct, frozen=True):
    reason: Annotated[str, doc("What pods were stuck on.")]
    message: Annotated[str, doc("The same for people, with the pods to delete.")]
    since: Annotated[Time, doc("When it began.")]
    cause: Annotated[str, doc("The message without the pods.")] = ""
    next_trial_time: Annotated[Time | None, doc("The first pod after this is injected, to see if it works again.")] = (
        None
    )


class SilentSidecars(ApiStruct, frozen=True):
    count: Annotated[int, doc("Of running pods whose sidecar does not reach the operator.")]
    pods: Annotated[tuple[str, ...], doc("The names of the first 50.")]


class ChangingFactor(ApiStruct, frozen=True):
    factor: Annotated[str, doc("Its name, as key.ignore takes it.")]
    message: Annotated[str, doc("The latest pod that missed for it, and what to do.")]
    time: Annotated[Time, doc("Of that pod's load.")]


class Authorities(ApiStruct, frozen=True):
    operator: Annotated[tuple[str, ...], doc("The operator's.")] = ()
    store: Annotated[tuple[str, ...], doc("The built-in store's.")] = ()

    def cut_off(self, trusted: "Authorities") -> bool:
        """Whether a pod that trusts those cannot reach a server under these."""
        pairs = (self.operator, trusted.operator), (self.store, trusted.store)
        return any(ours and theirs and set(ours).isdisjoint(theirs) for ours, theirs in pairs)


class Startup(ApiStruct, frozen=True):
    cold_seconds: Annotated[int | None, doc("Of the latest cold pod.")] = None
    warm_seconds: Annotated[int | None, doc("Of the latest warm pod.")] = None
    seconds_saved: Annotated[
        int, doc("The sum, over all warm pods so far, of their key's cold time less their own.")
    ] = 0
    accelerator_seconds_saved: Annotated[int, doc("The same, with each pod's share times its accelerators.")] = 0
    estimated_seconds: Annotated[int, doc("The part of secondsSaved that is estimated, for pods without a probe.")] = 0
    last_counted: Annotated[str | None, doc("The uid of the latest pod in these sums, so that it counts once.")] = None
    counted_before: Annotated[
        tuple[str, ...], doc("Those of the pods before it, which may tell a new leader of their saving again.")
    ] = ()


class StoredKey(ApiStruct, frozen=True):
    key: Annotated[str, doc("Its id.")]
    workloads: Annotated[tuple[str, ...], doc("The latest that have used it.")] = ()
    image: Annotated[str, doc("The model's.")] = ""
    hardware: Annotated[str, doc("What it was compiled on.")] = ""
    bytes: Annotated[int, doc("The size of its layers, compressed.")] = 0
    size: Annotated[str, doc("The same, for people.")] = "0B"
    last_use_time: Annotated[Time | None, doc("By the store's clock. A running pod renews it hourly.")] = None
    cold_seconds: Annotated[int | None, doc("Time to Ready of its first pod.")] = None
    warm_seconds: Annotated[int | None, doc("Time to Ready of a pod that restored it.")] = None


class Status(ApiStruct, frozen=True):
    observed_generation: Annotated[int, doc("The generation that this status speaks of.")] = 0
    conditions: Annotated[
        tuple[Condition, ...],
        schema(x_kubernetes_list_type="map", x_kubernetes_list_map_keys=["type"]),
        doc("The state of the cache, and what to do about it."),
    ] = ()
    agent_image: Annotated[str, doc("The image of the containers that new pods get.")] = ""
    pods: Annotated[Pods, doc("The pods that exist now, by how they started.")] = Pods()
    missed_workloads: Annotated[tuple[str, ...], doc("Those whose annotation never reached their pod template.")] = ()
    store_id: Annotated[str, doc("Changes with the store. Then store, keys, sharing and lastSave start afresh.")] = ""
    keeper: Annotated[Keeper | None, doc("The one pod that applies retention, and reports the store's size.")] = None
    store: Annotated[Store | None, doc("The store, as its keeper last saw it.")] = None
    keys: Annotated[tuple[StoredKey, ...], doc("The ten most recently used keys. `compilecache ls` has all.")] = ()
    sharing: Annotated[Sharing | None, doc("Whether all pods see one store.")] = None
    last_save: Annotated[LastSave | None, doc("The latest save that wrote something or failed to.")] = None
    changing_factors: Annotated[
        tuple[ChangingFactor, ...], doc("Those in which alone a workload's keys keep differing. Each stays for a week.")
    ] = ()
    recompiled: Annotated[Recompiled | None, doc("Set while a pod that compiled again what it got exists.")] = None
    paused: Annotated[
        Pause | None, doc("Set while new pods are not injected, because others were stuck or refused.")
    ] = None
    silent_sidecars: Annotated[SilentSidecars | None, doc("Set while sidecars do not report.")] = None
    authorities: Annotated[
        Authorities, doc("Digests of the certificate authorities' keys. A pod that was given others is cut off.")
    ] = Authorities()
    healing: Annotated[tuple[Case, ...], doc("Pods that failed on what they restored, and cold attempts.")] = ()
    startup: Annotated[
        Startup, doc("Time to Ready: the load, plus the model container's time from its start. No image pulls.")
    ] = Startup()
