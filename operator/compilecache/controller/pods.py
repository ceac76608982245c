"""The little that the operator remembers of each pod."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.api.agent import Save
from compilecache.api.outcomes import Result, Trouble
from compilecache.api.status import Reason
from compilecache.injection.containers import config_of, is_sidecar
from compilecache.injection.inject import wanted_cache
from compilecache.support.objects import Object, dig, listed, mapped, named, seconds

T = TypeVar("T")

_UNREADABLE = Result("error", reason=Trouble.INTERNAL_ERROR, message="the loader left no result; see its log")


class Pod(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    cache: str
    created: float = 0
    finished: bool = False
    not_injected: str = ""  # A Reason.
    uncached: dict[str, str] = {}
    image_id: str = ""
    load: Result | None = None
    loaded_at: float = 0
    last_save: Save | None = None
    saved_at: float = 0
    model_ready: bool = False  # Or it has run to a good end.
    restarts: int = 0
    is_sidecar: bool = False
    startup_seconds: float | None = None

    @property
    def start(self) -> str:
        """Either warm, cold or failed; empty until the loader has ended."""
        return {"loaded": "warm", "miss": "cold"}.get(self.load.status, "failed") if self.load else ""


def summarize(body: Object) -> Pod:
    metadata, labels = body["metadata"], mapped(body, "metadata", "labels")
    known = Pod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        labels.get(names.CACHE) or wanted_cache(body) or "",
        seconds(metadata.get("creationTimestamp")),
        finished=dig(body, "status", "phase") in ("Succeeded", "Failed"),
    )
    try:
        config = config_of(body)
    except ValueError:
        config = None
    if not config:
        reason = labels.get(names.NOT_INJECTED)
        return msgspec.structs.replace(known, not_injected=reason if reason in set(Reason) else Reason.WEBHOOK_MISSED)

    model = named(listed(body, "status", "containerStatuses"), config.container)
    loader, sidecar = (_ending(body, name) for name in (names.LOADER, names.SIDECAR))
    load = (_message(loader, Result) or _UNREADABLE) if loader else None
    ready_at, restarts = _ready_at(body), model.get("restartCount", 0)
    started = seconds(dig(model, "state", "running", "startedAt"))
    first_try = ready_at and started and not restarts
    return msgspec.structs.replace(
        known,
        uncached=config.uncached,
        image_id=model.get("imageID", "").rpartition("@")[2],
        load=load,
        loaded_at=seconds(loader.get("finishedAt")),
        last_save=_message(sidecar, Save),
        saved_at=seconds(sidecar.get("finishedAt")),
        model_ready=bool(model.get("ready")) or dig(model, "state", "terminated", "exitCode") == 0,
        restarts=restarts,
        is_sidecar=is_sidecar(body),
        startup_seconds=max(0, ready_at - started) + load.seconds if load and first_try else None,
    )


def _ending(body: Object, container: str) -> Object:
    return mapped(named(listed(body, "status", "initContainerStatuses"), container), "state", "terminated")


def _message(ending: Object, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(ending.get("message") or "", type=kind)
    except ValueError:
        return None


def _ready_at(body: Object) -> float:
    ready = [c for c in listed(body, "status", "conditions") if (c["type"], c["status"]) == ("Ready", "True")]
    return seconds(ready[0].get("lastTransitionTime")) if ready else 0
