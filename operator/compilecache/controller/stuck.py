"""Two failures are the kubelet's and cannot be caught in a pod: pulling our image, and mounting our claim.

When pods are stuck on either, injection pauses. Now and then one pod is let through, to see whether it works again.
"""

import re

from compilecache.api.resource import CompileCache
from compilecache.api.status import Pause, Problem, Reason
from compilecache.controller import kube
from compilecache.controller.kube import Kube
from compilecache.injection.summary import Pod
from compilecache.support.objects import Object, dig, seconds, timestamp

TRIAL_INTERVAL = 300.0
_TIME_TO_MOUNT, _TIME_TO_BIND = 15.0, 120.0
_NOTICED_WITHIN = 5.0
_PODS_ASKED_ABOUT, _PODS_NAMED = 3, 20


async def find(api: Kube, cache: CompileCache, claim: Object | None, pods: list[Pod], now: float) -> Problem | None:
    pods = sorted((pod for pod in pods if not (pod.leaving or pod.finished)), key=lambda pod: (pod.created, pod.name))
    if stuck := [pod for pod in pods if pod.no_image]:
        return _problem(Reason.AGENT_IMAGE_UNAVAILABLE, "the agent's image cannot be pulled", stuck)
    if not cache.claim_name:
        return None
    if dig(claim, "status", "phase") != "Bound":
        # A pod may also wait for a GPU, with a claim that will bind once it has one.
        chosen = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
        waiting = (pod for pod in pods if now - pod.created > _TIME_TO_BIND and not pod.load and not pod.not_injected)
        stuck = [
            pod for pod in waiting if chosen or re.search(r"(?i)persistent ?volume|VolumeBinding", pod.unscheduled)
        ]
        return _problem(Reason.CLAIM_UNBOUND, f"claim {cache.claim_name} gets no volume", stuck) if stuck else None
    stuck = [pod for pod in pods if pod.mounting and now - pod.created > _TIME_TO_MOUNT]
    for pod in stuck[:_PODS_ASKED_ABOUT]:
        # Only the kubelet's Events say which of a pod's volumes it is.
        async for event in api.each(kube.EVENTS.path(pod.namespace), fields=f"involvedObject.uid={pod.uid}"):
            ours = f'"{dig(claim, "spec", "volumeName")}"' in event.get("message", "")
            if ours and event.get("reason") in ("FailedMount", "FailedAttachVolume"):
                return _problem(Reason.VOLUME_UNMOUNTABLE, f"claim {cache.claim_name} does not mount", stuck)
    return None


def _problem(reason: Reason, cause: str, pods: list[Pod]) -> Problem:
    listed = " ".join(pod.name for pod in pods[:_PODS_NAMED])
    return Problem(reason, f"{cause}. Delete the stuck pods, and their replacements start uncached: {listed}")


def pause(cache: CompileCache, stuck: Problem | None, pods: list[Pod], now: float) -> Pause | None:
    """It outlasts the stuck pods, or their replacements would be stuck in turn."""
    old = cache.status.paused
    if stuck:
        return Pause(reason=str(stuck.reason), message=stuck.message, since=old.since if old else timestamp(now))
    if not old or cache.status.observed_generation != cache.metadata.generation:
        return None
    next_trial = old.next_trial_time or timestamp(now + TRIAL_INTERVAL)
    # A load from while pods were stuck proves nothing: it may have been on a luckier node.
    unstuck_at = seconds(next_trial) - TRIAL_INTERVAL - _NOTICED_WITHIN
    if any(pod.load and pod.loaded_at >= unstuck_at for pod in pods):
        return None
    return Pause(reason=old.reason, message=old.message.partition(". ")[0], since=old.since, next_trial_time=next_trial)
