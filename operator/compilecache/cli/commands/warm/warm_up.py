"""Runs one warm-up: waits for its models, has their caches saved, and tells what they compiled."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from compilecache.api import names
from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.cluster.sidecar_log import SidecarLog
from compilecache.cli.cluster.temporary_job import TemporaryJob, TemporaryWorkload
from compilecache.cli.commands.warm.outcome import NotStartedError, WarmUpError, WarmUpResult
from compilecache.injection.containers import agent_command
from compilecache.injection.summary import NO_IMAGE, Pod, injected_config, summarize
from compilecache.keys.key import Key, labels_of
from compilecache.kube.kinds import PodObject
from compilecache.kube.remote_command import STDERR
from compilecache.protocol.outcomes import ErrorReason, Result, ResultCount
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.remedies import with_remedy
from compilecache.support.disk import write_all
from compilecache.support.quantities import counted, format_size
from compilecache.support.threads import Task

_POLL_INTERVAL, _BETWEEN_REMINDERS = 1.0, 60.0
_FATAL_REASONS = (*NO_IMAGE, "CreateContainerConfigError")
_LACKS = re.compile(r'(secret|configmap|persistentvolumeclaim) "[^"]+" not found')
_GIVE_UP_AFTER = 45.0  # The kubelet has tried again by then. Also how long the API server may be out of reach.
_QUIET = 45.0  # For a server without a probe. More than the sidecar ever waits for a file to settle.
_LOG_LINES = 30
_NO_CONFIG = PodConfig(container="", factors={})


class WarmUp:
    def __init__(
        self,
        cluster: Cluster,
        job: TemporaryJob | TemporaryWorkload,
        size: int,
        ends_by_itself: bool,
        timeout: float,
        show: Callable[[str], None],
    ) -> None:
        self._cluster, self._job, self._size, self._ends_by_itself = cluster, job, size, ends_by_itself
        self._config = _NO_CONFIG  # That of its first pod with a probe, or else of its first.
        self._timeout, self._started = timeout, time.monotonic()
        self._show = show
        self._shown, self._shown_at = "", 0.0
        self._last_ok_at = self._last_save_at = self._started
        self._saves_seen = -1
        self._has_seen_a_pod = False
        self.observed: dict[str, str] = {}  # Its pod's factors, once it has run.

    def run(self, command: str | None) -> WarmUpResult:
        """Waits for the models, runs `command`, and has the caches saved. Raises WarmUpError or ClusterError."""
        while True:
            pods = self._poll()
            states = [summarize(pod) for pod in pods]
            keys = [state.load.key for state in states if state.load]
            if not command and self._size == 1 and states and self._is_warm(states[0]):
                return WarmUpResult("warm", f"key {keys[0]} is warm already", keys=keys)
            if len(pods) == self._size and all(self._is_done(pod, command) for pod in pods):
                break
            self._progress(self._stage(pods))
            time.sleep(_POLL_INTERVAL)
        ready_after = max((state.startup_seconds or 0 for state in states), default=0)
        if command:
            self._execute(command, pods[0])
        self._progress("saving")
        logs = self._last_logs(pods)
        states = [self._with_log(state, log) for state, log in zip(states, logs, strict=True)]
        outcome = _outcome(keys, logs, ready_after if self._config.await_ready else 0)
        if unknown := Key({}, self.observed).unknown:
            raise WarmUpError(with_remedy(ErrorReason.CODE_UNKNOWN, f"its key is not known in: {labels_of(unknown)}"))
        uncached = [
            f"{name} is not cached, because the container sets {v}" for name, v in self._config.uncached.items()
        ]
        if not outcome.files and not all(state.start == "warm" for state in states):
            loads = [state.load.describe() for state in states[:1] if state.load]
            raise WarmUpError("; ".join(["nothing was restored and nothing saved", *uncached, *loads]))
        is_a_guess = not (self._config.await_ready or command or states[0].model.succeeded)
        guess = ["it has no probe, so it may compile more later"] if is_a_guess else []
        return structs.replace(outcome, message="; ".join([outcome.message, *uncached, *guess]))

    @property
    def _remaining(self) -> float:
        return max(0, self._timeout - (time.monotonic() - self._started))

    def _timed_out(self, stage: str, log: str = "") -> WarmUpError:
        return WarmUpError(f"timed out after {self._timeout:g}s, while {stage}", log)

    def _poll(self) -> list[PodObject]:
        """Returns the Job's pods. Raises if the warm-up has failed."""
        try:
            pods = self._job.pods()
        except ClusterError:
            if time.monotonic() - self._last_ok_at > _GIVE_UP_AFTER:
                raise
            return []
        for pod in pods:
            self._raise_if_failed(pod)
        if (self._has_seen_a_pod and not pods) or any(pod.metadata.deletion_timestamp for pod in pods):
            raise WarmUpError("its pod was deleted or evicted")
        self._has_seen_a_pod = bool(pods)
        self._config = max(map(_config_of, pods), key=lambda config: config.await_ready, default=self._config)
        if not (obstacle := self._obstacle(pods)):
            self._last_ok_at = time.monotonic()
        elif time.monotonic() - self._last_ok_at > _GIVE_UP_AFTER:
            raise WarmUpError(f"its pod cannot start: {obstacle}")
        if not self._remaining:
            log = self._tail(pods[0], _config_of(pods[0]).container) if pods else ""
            raise self._timed_out(self._stage(pods), log)
        return pods

    def _raise_if_failed(self, pod: PodObject) -> None:
        state = summarize(pod)
        if state.not_injected:
            raise WarmUpError(f"its pod got no cache: {state.not_injected}")
        sidecars = {container.name for container in pod.spec.init_containers if container.restart_policy}
        for status in pod.status.init_container_statuses + pod.status.container_statuses:
            ended = status.state.terminated or status.last_state.terminated  # Another controller's pods restart.
            if ended and ended.exit_code and status.name not in sidecars and not pod.metadata.deletion_timestamp:
                cause = f"container {status.name} ended with status {ended.exit_code} ({ended.reason})"
                kind = NotStartedError if ended.reason == "StartError" else WarmUpError
                raise kind(cause, self._tail(pod, status.name) or ended.message)
        if pod.status.phase == "Failed":
            raise WarmUpError(f"its pod failed: {self._job.obstacle(pod) or pod.status.reason}")

    def _obstacle(self, pods: list[PodObject]) -> str:
        """Returns an obstacle that is unlikely to pass.

        A pod that is not scheduled may only be waiting for a new node.
        """
        statuses = (s for pod in pods for s in pod.status.init_container_statuses + pod.status.container_statuses)
        waits = (status.state.waiting for status in statuses)
        for waiting in (each for each in waits if each and each.reason in _FATAL_REASONS):
            return f"{waiting.reason}: {waiting.message}"
        for pod in pods:
            state = summarize(pod)
            if _LACKS.search(cause := self._job.obstacle(pod) if state.mounting else state.unscheduled):
                return cause
        return "" if pods else self._job.obstacle(None)

    def _is_warm(self, state: Pod) -> bool:
        """Whether the key needs no warming.

        A model without a probe publishes as it goes, so its key may hold only a part.
        """
        return self._config.await_ready and self._found_its_key(state)

    def _found_its_key(self, state: Pod) -> bool:
        """Whether the load was a hit. The loader alone cannot know that of an image behind a tag."""
        if not (state.load and state.load.status == "loaded" and state.sidecar_since):
            return False
        if not self._config.observed.is_in_the_spec:
            try:
                log = SidecarLog.fetch(self._cluster, state.name)
            except ClusterError:  # It is asked again in a second.
                return False
            state = self._with_log(state, log)
            is_confirmed = state.load and log.observed and state.load.variant == Key({}, self.observed).variant
            if not is_confirmed or Key({}, self.observed).unknown:
                return False
        return bool(state.load and state.load.is_a_hit and not state.load.reason)

    def _with_log(self, state: Pod, log: SidecarLog) -> Pod:
        self.observed = log.observed.factors if log.observed else {}
        return structs.replace(state, load=log.load or state.load)

    def _is_done(self, pod: PodObject, command: str | None) -> bool:
        state = summarize(pod)
        if state.model.succeeded or not pod.status.condition("ContainersReady", "True"):
            return state.model.succeeded
        if self._config.await_ready or command:
            return True
        return not self._ends_by_itself and self._has_gone_quiet(state)

    def _has_gone_quiet(self, state: Pod) -> bool:
        """Whether the sidecar has saved nothing for a while.

        Nothing else tells when a server without a probe has compiled.
        """
        try:
            saves = len(SidecarLog.fetch(self._cluster, state.name).saves)
        except ClusterError as error:  # It is asked again in a second.
            self._progress(f"cannot read the sidecar's log: {error}")
            return False
        if saves != self._saves_seen:
            self._saves_seen, self._last_save_at = saves, time.monotonic()
        return bool(saves or self._found_its_key(state)) and time.monotonic() - self._last_save_at > _QUIET

    def _stage(self, pods: list[PodObject]) -> str:
        for pod in pods:
            state = summarize(pod)
            if not pod.spec.node_name:
                return f"waiting for a node: {state.unscheduled}".rstrip(": ")
            if not (state.load and (state.model.up_since or state.model.succeeded)):
                return f"starting on {pod.spec.node_name}: {self._job.obstacle(pod)}".rstrip(": ")
        if len(pods) < self._size:
            return "waiting for its pod"
        awaited = "be Ready" if self._config.await_ready else "finish" if self._ends_by_itself else "stop compiling"
        load = summarize(pods[0]).load
        return f"waiting for the model to {awaited} ({load.message if load else ''})"

    def _progress(self, stage: str) -> None:
        if stage != self._shown or time.monotonic() - self._shown_at > _BETWEEN_REMINDERS:
            self._show(f"{time.monotonic() - self._started:.0f}s: {stage}")
            self._shown, self._shown_at = stage, time.monotonic()

    def _execute(self, command: str, pod: PodObject) -> None:
        self._progress("running --exec")
        container = _config_of(pod).container
        if status := self._run_in(pod, container, ["sh", "-c", command]):
            raise WarmUpError(f"--exec ended with status {status}", self._tail(pod, container))

    def _last_logs(self, pods: list[PodObject]) -> list[SidecarLog]:
        """Ends the pods, and reads their sidecars' logs to the end."""
        # Deletion gives a save only the grace period, so the bulk is saved before.
        for pod in pods:
            with suppress(ClusterError):  # A Job's sidecar has saved and ended already.
                self._run_in(pod, names.SIDECAR, agent_command("prestop", str(self._timeout)))
        readings = [self._follow(pod) for pod in pods]
        self._job.delete()
        if not all(reading.wait(self._remaining) for reading in readings):
            raise self._timed_out("saving")
        return [reading.result() for reading in readings]

    def _follow(self, pod: PodObject) -> Task[SidecarLog]:
        lines = self._cluster.follow_log(pod.metadata.name, names.SIDECAR)
        first = next(lines, "")  # Now it is attached, and the pod may go.
        return Task(lambda: SidecarLog.parse("\n".join([first, *lines])))

    def _run_in(self, pod: PodObject, container: str, command: list[str]) -> int:
        """Runs a command in the time that is left. Its output goes to stderr, since stdout has our results."""

        def show(_: int, output: bytes) -> None:
            write_all(STDERR, output)

        try:
            return self._cluster.run(pod.metadata.name, container, command, show, self._remaining)
        except TimeoutError:
            raise self._timed_out(self._shown) from None

    def _tail(self, pod: PodObject, container: str) -> str:
        with suppress(ClusterError):
            return self._cluster.log(pod.metadata.name, container, _LOG_LINES)
        return ""


def _config_of(pod: PodObject) -> PodConfig:
    return injected_config(pod) or _NO_CONFIG


def _outcome(keys: list[str], logs: list[SidecarLog], ready_after: float) -> WarmUpResult:
    for log in logs:
        last = log.last_save or Result("error", message="the sidecar's log ends before its last save")
        if last.status == "error" or last.reason:
            raise WarmUpError(f"the save is not complete: {last.describe()}")
    saves = [save for log in logs for save in log.saves]
    files, size = sum(save.files for save in saves), sum(save.bytes for save in saves)
    counts = _summed([count for log in logs for count in log.counts or ()])
    built = ", ".join(f"{count.built} of {count.framework}'s {count.kind}" for count in counts if count.built)
    parts = [
        f"Ready after {ready_after:.0f}s" if ready_after else "",
        f"built {built}" if built else "",
        f"saved {counted(files, 'file')} ({format_size(size)})" if files else "nothing new was compiled",
    ]
    return WarmUpResult("warmed", "; ".join(filter(None, parts)), keys=keys, files=files, bytes=size, counts=counts)


def _summed(counts: list[ResultCount]) -> list[ResultCount]:
    """Adds up the counts of a group's pods."""
    kinds = defaultdict(list)
    for count in counts:
        kinds[count.framework, count.kind].append(count)
    return [
        ResultCount(
            *kind,
            restored=sum(count.restored for count in own),
            used=None if any(count.used is None for count in own) else sum(count.used or 0 for count in own),
            built=sum(count.built for count in own),
        )
        for kind, own in kinds.items()
    ]
