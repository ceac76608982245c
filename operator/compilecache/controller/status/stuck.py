"""Some failures are the kubelet's or the scheduler's, and no code of ours in the pod can catch them.

When pods are stuck on our containers or our claim, injection pauses. Now and then one pod is let through, to see
whether it works again. A fault must last first, since a new node has many that pass by themselves.
"""

import re

from msgspec import structs

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.api.status import Pause, Reason
from compilecache.controller.cluster import Cluster
from compilecache.controller.status.facts import StuckPods
from compilecache.injection.claims import time_to_bind
from compilecache.injection.summary import NO_IMAGE, Fault, Pod
from compilecache.kube.kinds import Claim, Event
from compilecache.support.objects import seconds, timestamp

TRIAL_INTERVAL = 300.0
_FAULT_LASTS, _CRASHES = 45.0, 3
_MOUNT_FAILS_FOR, _DRIVER_REGISTERS_IN = 30.0, 300.0
_NOTICED_WITHIN = 5.0
_PODS_ASKED_ABOUT, _PODS_NAMED = 3, 20
# The scheduler and the kubelet have no field for which of a pod's volumes is in the way. Only their text tells.
_WAITS_FOR_A_VOLUME = re.compile(r"(?i)persistent ?volume|VolumeBinding")
_IS_ELSEWHERE = re.compile(r"volume node affinity|PersistentVolume's node affinity|volume zone|\[VolumeBinding\]")
_AFTER_ALL_MOUNTS = ("FailedCreatePodSandBox", "Pulling", "Pulled")
_NO_DRIVER_YET = re.compile(r"registered CSI drivers|does not contain driver")


class StuckPodFinder:
    """Finds one CompileCache's stuck pods.

    A pod's status does not say since when it has waited, so this remembers that.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._failing_since: dict[tuple[str, bool], float] = {}

    async def find(self, cache: CompileCache, claim: Claim | None, pods: list[Pod]) -> StuckPods | None:
        now = self._cluster.clock.now()
        unstarted = (pod for pod in pods if (pod.fault or not pod.load) and not (pod.leaving or pod.not_injected))
        pods = sorted(unstarted, key=lambda pod: (pod.created, pod.name))
        failing = {_wait_of(pod) for pod in pods if pod.fault or _IS_ELSEWHERE.search(pod.unscheduled)}
        self._failing_since = {wait: self._failing_since.get(wait, now) for wait in failing}
        lasting = {uid for (uid, _), since in self._failing_since.items() if now - since >= _FAULT_LASTS}
        if stuck := await self._on_our_containers(pods, lasting, now):
            return stuck
        pods = [pod for pod in pods if not pod.finished and pod.uses(cache)]
        if not cache.claim_name:
            return None
        if not claim or claim.status.phase != "Bound":
            return _on_an_unbound_claim(cache, claim, pods, now)
        stranded = [pod.name for pod in pods if pod.unscheduled and pod.uid in lasting]
        if stranded and (volume := self._cluster.volume_of(claim)) and volume.is_tied_to_nodes:
            cause = f"claim {cache.claim_name} cannot be mounted on the nodes that have room"
            return StuckPods(Reason.VOLUME_UNREACHABLE, cause, stranded)
        mounting = [pod for pod in pods if pod.mounting and now - pod.created > _MOUNT_FAILS_FOR]
        for pod in mounting[:_PODS_ASKED_ABOUT]:
            if _cannot_mount(await self._cluster.events_about(pod.namespace, pod.uid), claim.spec.volume_name, now):
                cause = f"claim {cache.claim_name} does not mount"
                return StuckPods(Reason.VOLUME_UNMOUNTABLE, cause, [pod.name for pod in mounting])
        return None

    async def _on_our_containers(self, pods: list[Pod], lasting: set[str], now: float) -> StuckPods | None:
        failing = [(pod, fault) for pod in pods if (fault := _lasting_fault(pod, pod.uid in lasting, now))]
        stuck = [pod.name for pod, _ in failing]
        for pod, fault in failing[:_PODS_ASKED_ABOUT]:
            if _is_excused(fault, await self._cluster.events_about(pod.namespace, pod.uid)):
                continue
            if fault.reason in NO_IMAGE:
                return StuckPods(Reason.AGENT_IMAGE_UNAVAILABLE, "the agent's image cannot be pulled", stuck)
            return StuckPods(Reason.AGENT_FAILING, f"container {fault.container} fails ({fault.reason})", stuck)
        return None


def _wait_of(pod: Pod) -> tuple[str, bool]:
    """Identifies a pod's current wait. Time spent waiting for a node does not count against a first failed pull."""
    return pod.uid, bool(pod.unscheduled)


def _is_excused(fault: Fault, events: list[Event]) -> bool:
    if fault.reason in ("ErrImagePull", "ImagePullBackOff"):  # The second pull may be queued behind a model's image.
        return sum(event.count for event in events if event.message.startswith("Failed to pull image")) == 1
    latest = max(events, key=lambda event: event.last_seen, default=None)
    return bool(latest and latest.reason == "NodeNotReady")  # The pod's status is then out of date.


def _lasting_fault(pod: Pod, has_lasted: bool, now: float) -> Fault | None:
    if pod.finished:  # It gets no second try, and its Job has only a few pods to spend.
        return pod.fault if pod.fault and now - pod.fault.crashed_at < _FAULT_LASTS else None
    if 0 < pod.loader_overdue_at < now:
        return Fault(names.LOADER, "it does not end")
    # A sidecar that crashes once a month is restarted at once each time.
    is_looping = pod.fault and pod.fault.container != names.SIDECAR and pod.fault.crashes >= _CRASHES
    return pod.fault if has_lasted or is_looping else None


def _on_an_unbound_claim(cache: CompileCache, claim: Claim | None, pods: list[Pod], now: float) -> StuckPods | None:
    # A pod may also wait for a GPU, with a claim that will bind once it has one.
    chosen = claim and claim.metadata.annotations.get("volume.kubernetes.io/selected-node")
    overdue = (pod for pod in pods if now - pod.created > time_to_bind(claim))
    stuck = [pod.name for pod in overdue if chosen or _WAITS_FOR_A_VOLUME.search(pod.unscheduled)]
    return StuckPods(Reason.CLAIM_UNBOUND, f"claim {cache.claim_name} gets no volume", stuck) if stuck else None


def _cannot_mount(events: list[Event], volume: str, now: float) -> bool:
    if any(event.reason in _AFTER_ALL_MOUNTS for event in events):
        return False
    ours = re.compile(rf'"{re.escape(volume)}"|unmounted volumes=\[[^]]*compile-cache-store')
    failures = [e for e in events if e.reason in ("FailedMount", "FailedAttachVolume") and ours.search(e.message)]
    if failures and now - min(event.first_seen for event in failures) >= _DRIVER_REGISTERS_IN:
        return True
    times = [time for e in failures if not _NO_DRIVER_YET.search(e.message) for time in (e.first_seen, e.last_seen)]
    return bool(times) and max(times) - min(times) >= _MOUNT_FAILS_FOR


def pause(cache: CompileCache, stuck: StuckPods | None, pods: list[Pod], trial_at: float, now: float) -> Pause | None:
    """Returns the next pause, if any.

    It goes on after the stuck pods have gone, or their replacements would be stuck too.
    """
    old = cache.status.paused
    if stuck:
        listed = " ".join(stuck.pods[:_PODS_NAMED])
        advice = f". Delete the stuck pods, and their replacements start uncached: {listed}" if listed else ""
        message = stuck.cause + advice
        since = old.since if old else timestamp(now)
        return Pause(reason=str(stuck.reason), message=message, since=since, cause=stuck.cause)
    if not old or cache.status.observed_generation != cache.metadata.generation:
        return None
    next_trial = timestamp(trial_at + TRIAL_INTERVAL) if trial_at else old.next_trial_time
    next_trial = next_trial or timestamp(now + TRIAL_INTERVAL)
    # A load from while pods were stuck proves nothing: it may have been on a luckier node.
    unstuck_at = max(seconds(next_trial) - TRIAL_INTERVAL - _NOTICED_WITHIN, seconds(old.since))
    if any(pod.load and pod.loaded_at >= unstuck_at for pod in pods):
        return None
    return structs.replace(old, message=old.cause or old.message, next_trial_time=next_trial)
