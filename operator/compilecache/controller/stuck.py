"""Two failures are the kubelet's and cannot be caught in a pod: pulling our image, and mounting our claim.

When pods are stuck on either, injection pauses. Now and then one pod is let through, to see whether it works again.
"""

import re

from msgspec import structs

from compilecache.api.resource import CompileCache
from compilecache.api.status import Pause, Reason
from compilecache.controller import kube
from compilecache.controller.facts import Stuck
from compilecache.controller.kube import Kube
from compilecache.injection.kinds import Claim, Event
from compilecache.injection.summary import Pod
from compilecache.support.objects import seconds, timestamp

TRIAL_INTERVAL = 300.0
_TIME_TO_MOUNT, _TIME_TO_BIND = 15.0, 120.0
_NOTICED_WITHIN = 5.0
_PODS_ASKED_ABOUT, _PODS_NAMED = 3, 20
# The scheduler and the kubelet have no field for which of a pod's volumes is in the way. Only their text tells.
_WAITS_FOR_A_VOLUME = re.compile(r"(?i)persistent ?volume|VolumeBinding")


async def find(api: Kube, cache: CompileCache, claim: Claim | None, pods: list[Pod], now: float) -> Stuck | None:
    waiting = (pod for pod in pods if (pod.no_image or not pod.load) and not (pod.leaving or pod.finished))
    pods = sorted(waiting, key=lambda pod: (pod.created, pod.name))
    if stuck := [pod.name for pod in pods if pod.no_image]:
        return Stuck(Reason.AGENT_IMAGE_UNAVAILABLE, "the agent's image cannot be pulled", stuck)
    if not cache.claim_name:
        return None
    if not claim or claim.status.phase != "Bound":
        # A pod may also wait for a GPU, with a claim that will bind once it has one.
        chosen = claim and claim.metadata.annotations.get("volume.kubernetes.io/selected-node")
        overdue = (pod for pod in pods if now - pod.created > _TIME_TO_BIND and not pod.not_injected)
        stuck = [pod.name for pod in overdue if chosen or _WAITS_FOR_A_VOLUME.search(pod.unscheduled)]
        return Stuck(Reason.CLAIM_UNBOUND, f"claim {cache.claim_name} gets no volume", stuck) if stuck else None
    mounting = [pod for pod in pods if pod.mounting and now - pod.created > _TIME_TO_MOUNT]
    for pod in mounting[:_PODS_ASKED_ABOUT]:
        if await _cannot_mount(api, pod, claim.spec.volume_name):
            cause = f"claim {cache.claim_name} does not mount"
            return Stuck(Reason.VOLUME_UNMOUNTABLE, cause, [pod.name for pod in mounting])
    return None


async def _cannot_mount(api: Kube, pod: Pod, volume: str) -> bool:
    pages = api.pages(kube.EVENTS.path(pod.namespace), fields=f"involvedObject.uid={pod.uid}")
    events = [event async for page in pages for event in page.read(Event)]
    return any(
        event.reason in ("FailedMount", "FailedAttachVolume") and f'"{volume}"' in event.message for event in events
    )


def pause(cache: CompileCache, stuck: Stuck | None, pods: list[Pod], trial_at: float, now: float) -> Pause | None:
    """It outlasts the stuck pods, or their replacements would be stuck in turn."""
    old = cache.status.paused
    if stuck:
        listed = " ".join(stuck.pods[:_PODS_NAMED])
        message = f"{stuck.cause}. Delete the stuck pods, and their replacements start uncached: {listed}"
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
