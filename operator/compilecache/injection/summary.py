"""The little that is worth remembering of a pod, read back from what injection and the kubelet wrote.

It depends on the pod's object alone, so a replica that has just started knows what an older one knows.
"""

import re

from msgspec import Struct, structs

from compilecache.api import names
from compilecache.api.resource import CompileCache, cache_name, valid_name
from compilecache.api.status import Authorities, Reason
from compilecache.injection.model import PROBE_PROXY
from compilecache.keys.controllers import JOBSET_NAME
from compilecache.keys.groups import group_index, scope_of
from compilecache.keys.key import hashed
from compilecache.keys.rank import rank_factors
from compilecache.kube.authority import key_ids
from compilecache.kube.kinds import ContainerState, ContainerStatus, Metadata, Owner, PodObject
from compilecache.protocol.outcomes import ErrorReason, Result
from compilecache.protocol.pod_config import OperatorContact, PodConfig, config_text
from compilecache.protocol.reports import Save
from compilecache.store.backends.address import is_built_in
from compilecache.support.objects import seconds
from compilecache.support.text import decoded

_UNREADABLE = Result("error", reason=ErrorReason.INTERNAL_ERROR, message="the loader left no result; see its log")
NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")  # It goes into a request's path, and a pod may claim any.
_STARTING = ("", "PodInitializing", "ContainerCreating")
_MOST_ACCELERATORS = 4096  # A pod may claim any number, and the status must stay writable.
_LOADER_OVERDUE_AFTER = 60.0  # Past its own timeout.


class ModelState(Struct, frozen=True):
    """How the model container is doing."""

    image_id: str = ""  # This and `started_at` are of its latest attempt.
    started_at: float = 0
    earlier_ended_at: float = 0  # By then, the attempt before that one had ended. Zero if there was none.
    ready: bool = False
    succeeded: bool = False
    up_since: float = 0  # Zero while it is not running.
    restarts: int = 0
    failures: int = 0
    failed_at: float = 0
    failed_after: float = 0  # How long the last failed attempt ran.
    has_probe: bool = False
    ready_since: float = 0  # Zero unless its whole pod is Ready.
    ready_until: float = 0  # When it stopped being Ready. Zero if it never was, or is now.

    @property
    def was_ready(self) -> bool:
        return self.ready or self.succeeded or bool(self.ready_until)

    @property
    def failed_while_ready(self) -> bool:
        """Whether the failed attempt had been Ready. Without a probe, a model is Ready from its start."""
        return not self.has_probe or self.ready or self.ready_until >= self.failed_at - self.failed_after


class Fault(Struct, frozen=True):
    """Why one of our containers does not run, by the kubelet's word."""

    container: str
    reason: str
    crashes: int = 0
    crashed_at: float = 0


class RankInfo(Struct, frozen=True):
    place: str  # Its factor `rank`.
    spec: str  # The id of its other factors, but for the node's.
    group_size: int = 0  # This, or else one of the next two, tells how many pods its group has.
    job_set: str = ""
    owner: Owner = Owner()


class Pod(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    cache: str
    created: float = 0
    finished: bool = False
    leaving: bool = False  # Deleted, evicted or preempted, so that a failure now is not the model's own.
    node: str = ""
    owner: str = ""  # Its controller's uid.
    not_injected: str = ""  # A Reason.
    refusal: str = ""  # What a policy said to the injected pods before it.
    calls_for: str = ""  # The CompileCache that it may report to. Only an injected pod or a helper pod has one.
    store: tuple[str, str] = ("", "")  # Its claim and its address.
    trusts: Authorities = Authorities()
    read_only: bool = False
    uncached: dict[str, str] = {}
    gaps: tuple[str, ...] = ()
    config_maps: tuple[str, ...] = ()  # Those that give it variables.
    is_sidecar: bool = False
    sidecar_since: float = 0  # Zero while the sidecar is not running.
    scope: str = ""
    group: str | None = None  # Which one of its scope's groups.
    rank: RankInfo | None = None
    skips_load: bool = False
    is_warm_up: bool = False
    accelerators: float = 0
    unscheduled: str = ""  # The scheduler's message.
    mounting: bool = False
    fault: Fault | None = None
    loader_overdue_at: float = 0  # Zero unless the loader is running.
    load: Result | None = None
    loaded_at: float = 0
    last_save: Save | None = None
    model: ModelState = ModelState()
    startup_seconds: float | None = None
    went_without_graphs: bool = False  # A rank's. Only its sidecar can tell.

    def uses(self, cache: CompileCache) -> bool:
        """Whether the pod uses the CompileCache's present store, and not one that it has moved away from."""
        return self.store == cache.store_location

    @property
    def group_id(self) -> tuple[str, str, str] | None:
        return None if self.group is None else (self.namespace, self.scope, self.group)

    @property
    def start(self) -> str:
        """Either warm, cold or failed; empty until the loader has ended, and while its files wait."""
        if not self.load or self.load.waiting:
            return ""
        return {"loaded": "warm", "miss": "cold"}.get(self.load.status, "failed")

    @property
    def is_partly_warm(self) -> bool:
        """Whether it restored kernels, and has to trace its graphs again."""
        got_less = bool(self.load and (self.load.inherited_from or self.load.withheld))
        return self.start == "warm" and (got_less or self.went_without_graphs)


def summarize(pod: PodObject) -> Pod:
    status = pod.status
    known = structs.replace(
        without_cache(pod.metadata),
        finished=status.phase in ("Succeeded", "Failed"),
        leaving=bool(
            pod.metadata.deletion_timestamp
            or status.condition("DisruptionTarget", "True")
            or status.reason == "Evicted"
        ),
    )
    return _injected(known, pod, config) if (config := injected_config(pod)) else known


def without_cache(metadata: Metadata) -> Pod:
    """Returns the summary of a pod that was not injected."""
    reason = metadata.labels.get(names.NOT_INJECTED, "")
    return Pod(
        metadata.namespace,
        metadata.name,
        metadata.uid,
        metadata.labels.get(names.CACHE) or cache_name(metadata.annotations) or "",
        seconds(metadata.creation_timestamp),
        owner=metadata.controller.uid,
        refusal=metadata.annotations.get(names.REFUSAL, "")[:1000] if reason == Reason.POLICY_REFUSED else "",
        calls_for=valid_name(metadata.annotations.get(names.HELPER_FOR)) or "",
        not_injected=reason if reason and reason in set(Reason) else Reason.WEBHOOK_MISSED,
    )


def injected_config(pod: PodObject) -> PodConfig | None:
    variables = (variable for agent in pod.spec.init_containers if agent.name == names.LOADER for variable in agent.env)
    return decoded(config_text({variable.name: variable.value for variable in variables}), PodConfig)


def _injected(known: Pod, pod: PodObject, config: PodConfig) -> Pod:
    labels, status = pod.metadata.labels, pod.status
    loader, sidecar = status.container(names.LOADER).state, status.container(names.SIDECAR).state
    ended = loader.terminated if loader.terminated and not loader.terminated.exit_code else None
    if ended and not ended.message and (known.leaving or known.finished):
        ended = None  # SIGTERM has ended it in the middle of its load.
    load = ended and (decoded(ended.message, Result) or _UNREADABLE)
    loaded_at = seconds(ended.finished_at) if ended else 0
    model = _model(pod, config, loaded_at)
    ready = status.condition("ContainersReady", "True")  # "Ready" also turns when a node is briefly out of touch.
    unscheduled = status.condition("PodScheduled", "False")
    sidecar_fault = None if known.finished else fault_of(status.container(names.SIDECAR))
    startup = None
    if load and ready and model.up_since and not model.restarts:
        startup = max(0, seconds(ready.last_transition_time) - model.up_since) + load.seconds
    last_save = decoded(sidecar.terminated.message, Save) if sidecar.terminated else None
    if load and last_save and last_save.loaded:
        load = last_save.loaded
    rank = _rank(pod.metadata, config)
    return structs.replace(
        known,
        not_injected="",
        calls_for=known.cache,
        node=pod.spec.node_name,
        store=(config.claim, config.store),
        trusts=_trusted(pod, config),
        read_only=config.read_only,
        uncached=config.uncached,
        gaps=config.gaps,
        config_maps=tuple(filter(_OBJECT_NAME.fullmatch, config.observed.config_maps)),
        is_sidecar=any(c.name == names.SIDECAR and c.restart_policy == "Always" for c in pod.spec.init_containers),
        sidecar_since=_running_since(sidecar),
        scope=scope_of(labels, config.factors),
        group=group_index(labels) if rank else None,
        rank=rank,
        skips_load=config.skips_load,
        is_warm_up=config.is_warm_up,
        accelerators=min(max(config.accelerators, 0), _MOST_ACCELERATORS),
        unscheduled=unscheduled.message.partition(" preemption:")[0][:4000] if unscheduled else "",
        mounting=not load and bool(status.condition("PodReadyToStartContainers", "False")),
        fault=fault_of(status.container(names.LOADER)) or sidecar_fault or _crash_in_the_models_image(pod),
        loader_overdue_at=_running_since(loader) + config.load_timeout + _LOADER_OVERDUE_AFTER if loader.running else 0,
        load=load,
        loaded_at=loaded_at,
        last_save=last_save,
        model=model,
        startup_seconds=startup,
    )


def _trusted(pod: PodObject, config: PodConfig) -> Authorities:
    variables = (
        variable for agent in pod.spec.init_containers if agent.name == names.SIDECAR for variable in agent.env
    )
    written = next((variable.value for variable in variables if variable.name == names.OPERATOR_VARIABLE), "")
    if not (contact := decoded(written, OperatorContact)):
        return Authorities()
    return Authorities(
        operator=key_ids(contact.ca.encode()),
        store=key_ids(contact.store_ca.encode()) if is_built_in(config.store) else (),
    )


def _rank(metadata: Metadata, config: PodConfig) -> RankInfo | None:
    if not (place := rank_factors(metadata.labels, config).get("rank")):
        return None
    job_set = metadata.labels.get(JOBSET_NAME, "")
    return RankInfo(place, hashed(config.factors), config.group_size, job_set, metadata.controller)


def fault_of(status: ContainerStatus) -> Fault | None:
    """Returns why one of our containers does not run.

    They always end with 0, so any other end is not their own doing.
    """
    state, ended = status.state, status.state.terminated or status.last_state.terminated
    waits = state.waiting.reason if state.waiting else ""
    if ended and ended.exit_code and (state.terminated or waits in ("CrashLoopBackOff", "RunContainerError")):
        reason = f"{ended.reason or 'Error'}, exit code {ended.exit_code}"
        return Fault(status.name, reason, status.restart_count + 1, seconds(ended.finished_at))
    return None if waits in _STARTING else Fault(status.name, waits)


def _crash_in_the_models_image(pod: PodObject) -> Fault | None:
    """Returns a crash of the containers that run the model's image, as for want of sh.

    A failed pull is the model's own.
    """
    faults = (fault_of(pod.status.container(name)) for name in (names.SEEDER, names.BYTECODE_STUBS))
    return next((fault for fault in faults if fault and fault.crashes), None)


def _model(pod: PodObject, config: PodConfig, loaded_at: float) -> ModelState:
    status = pod.status.container(config.container)
    state, ended = status.state, status.state.terminated or status.last_state.terminated
    ends_once = pod.spec.restart_policy in ("Never", "OnFailure")
    succeeded = bool(ends_once and state.terminated and state.terminated.exit_code == 0)
    failure = None if succeeded else ended  # One that exits with 0 and is started again has failed to serve.
    is_proxied = any(other.name == PROBE_PROXY and other.readiness_probe for other in pod.spec.containers)
    # This condition is False from before the load. So a later transition to False is one from True.
    unready = pod.status.condition("ContainersReady", "False")
    ready = pod.status.condition("ContainersReady", "True")
    unready_at = seconds(unready.last_transition_time) if unready else 0
    failed_at, began_at = (seconds(failure.finished_at), seconds(failure.started_at)) if failure else (0, 0)
    # Its image is then the next attempt's, and its times are the last one's.
    is_being_made = state.waiting is not None and state.waiting.reason in ("", "ContainerCreating")
    return ModelState(
        image_id="" if is_being_made else status.image_id.rpartition("@")[2],
        started_at=_running_since(state) or (seconds(ended.started_at) if ended else 0),
        earlier_ended_at=_earlier_ended_at(status),
        ready=status.ready and (not is_proxied or pod.status.container(PROBE_PROXY).ready),
        succeeded=succeeded,
        up_since=_running_since(state),
        restarts=status.restart_count,
        failures=status.restart_count + bool(failure and not state.running),
        failed_at=failed_at,
        failed_after=failed_at - began_at if began_at else 0,  # One that could not be started began in 1970.
        has_probe=config.await_ready or is_proxied,
        ready_since=seconds(ready.last_transition_time) if ready else 0,
        ready_until=unready_at if 0 < loaded_at < unready_at else 0,
    )


def _earlier_ended_at(status: ContainerStatus) -> float:
    if not (status.restart_count and (last := status.last_state.terminated)):
        return 0
    # During a back-off the last state is the latest attempt's, and only its start bounds the end of the one before.
    return seconds(last.finished_at if status.state.running or status.state.terminated else last.started_at)


def _running_since(state: ContainerState) -> float:
    return seconds(state.running.started_at) if state.running else 0
