"""The little that is worth remembering of a pod, read back from what injection and the kubelet wrote."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.api.agent import PodConfig, Save
from compilecache.api.outcomes import Result, Trouble
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason
from compilecache.cache.rank import rank_factors
from compilecache.injection.containers import config_of, is_sidecar
from compilecache.injection.groups import group_index, scope_of
from compilecache.injection.inject import wanted_cache
from compilecache.support.objects import Object, dig, listed, mapped, named, seconds

T = TypeVar("T")

_UNREADABLE = Result("error", reason=Trouble.INTERNAL_ERROR, message="the loader left no result; see its log")
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class Model(Struct, frozen=True):
    """How the model container is doing."""

    image_id: str = ""
    ready: bool = False
    succeeded: bool = False
    up_since: float = 0  # Zero while it is not running.
    restarts: int = 0
    failures: int = 0
    failed_at: float = 0
    failed_after: float = 0  # How long the last failed attempt ran.


class Pod(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    cache: str
    created: float = 0
    finished: bool = False
    leaving: bool = False  # Deleted, evicted or preempted, so that a failure now is not the model's own.
    node: str = ""
    not_injected: str = ""  # A Reason.
    store: tuple[str, str] = ("", "")  # Its claim and its address.
    uncached: dict[str, str] = {}
    is_sidecar: bool = False
    scope: str = ""
    group: str | None = None  # Which one of its scope's groups.
    on_trial: bool = False
    unscheduled: str = ""  # The scheduler's message.
    mounting: bool = False
    no_image: str = ""  # The kubelet's reason.
    load: Result | None = None
    loaded_at: float = 0
    last_save: Save | None = None
    model: Model = Model()
    startup_seconds: float | None = None

    def uses(self, cache: CompileCache | None) -> bool:
        """Not if the CompileCache has since moved to another store."""
        return cache is not None and self.store == (cache.claim_name, cache.store_address)

    @property
    def start(self) -> str:
        """Either warm, cold or failed; empty until the loader has ended."""
        return {"loaded": "warm", "miss": "cold"}.get(self.load.status, "failed") if self.load else ""


def summarize(body: Object) -> Pod:
    metadata, labels = body["metadata"], mapped(body, "metadata", "labels")
    disrupted = _condition(body, "DisruptionTarget", "True") or dig(body, "status", "reason") == "Evicted"
    known = Pod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        labels.get(names.CACHE) or wanted_cache(body) or "",
        seconds(metadata.get("creationTimestamp")),
        finished=dig(body, "status", "phase") in ("Succeeded", "Failed"),
        leaving=bool(metadata.get("deletionTimestamp") or disrupted),
    )
    if config := config_of(body):
        return _injected(known, body, config)
    reason = labels.get(names.NOT_INJECTED)
    return msgspec.structs.replace(known, not_injected=reason if reason in set(Reason) else Reason.WEBHOOK_MISSED)


def _injected(known: Pod, body: Object, config: PodConfig) -> Pod:
    labels, agents = mapped(body, "metadata", "labels"), listed(body, "status", "initContainerStatuses")
    loader, sidecar = (mapped(named(agents, name), "state") for name in (names.LOADER, names.SIDECAR))
    load = (_message(loader, Result) or _UNREADABLE) if "terminated" in loader else None
    ends_once = dig(body, "spec", "restartPolicy") in ("Never", "OnFailure")
    model = _model(named(listed(body, "status", "containerStatuses"), config.container), ends_once)
    ready_at = seconds(_condition(body, "Ready", "True").get("lastTransitionTime"))
    first_try = ready_at and model.up_since and not model.restarts
    waits = [reason for state in (loader, sidecar) if (reason := dig(state, "waiting", "reason")) in _NO_IMAGE]
    return msgspec.structs.replace(
        known,
        node=dig(body, "spec", "nodeName") or "",
        store=(config.claim, config.store),
        uncached=config.uncached,
        is_sidecar=is_sidecar(body),
        scope=scope_of(labels, config.factors),
        group=group_index(labels) if rank_factors(labels, config.rank_labels) else None,
        on_trial=config.on_trial,
        unscheduled=_condition(body, "PodScheduled", "False").get("message", "")[:300],
        mounting=not load and bool(_condition(body, "PodReadyToStartContainers", "False")),
        no_image=waits[0] if waits else "",
        load=load,
        loaded_at=seconds(dig(loader, "terminated", "finishedAt")),
        last_save=_message(sidecar, Save),
        model=model,
        startup_seconds=max(0, ready_at - model.up_since) + load.seconds if load and first_try else None,
    )


def _model(status: Object, ends_once: bool) -> Model:
    state, restarts = mapped(status, "state"), status.get("restartCount", 0)
    ended = state.get("terminated") or mapped(status, "lastState", "terminated")
    succeeded = ends_once and dig(state, "terminated", "exitCode") == 0
    failed = bool(ended) and not succeeded  # One that exits with 0 and is started again has failed to serve.
    return Model(
        image_id=status.get("imageID", "").rpartition("@")[2],
        ready=bool(status.get("ready")),
        succeeded=succeeded,
        up_since=seconds(dig(state, "running", "startedAt")),
        restarts=restarts,
        failures=restarts + (failed and "running" not in state),
        failed_at=seconds(ended.get("finishedAt")) if failed else 0,
        failed_after=seconds(ended.get("finishedAt")) - seconds(ended.get("startedAt")) if failed else 0,
    )


def _message(state: Object, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(dig(state, "terminated", "message") or "", type=kind)
    except (ValueError, RecursionError):
        return None


def _condition(body: Object, kind: str, status: str) -> Object:
    return next((c for c in listed(body, "status", "conditions") if (c["type"], c["status"]) == (kind, status)), {})
