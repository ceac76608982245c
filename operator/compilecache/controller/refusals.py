"""Notices that a policy refuses pods because of what we added.

No webhook hears what becomes of a pod. But a controller whose pod was refused asks again, and leaves the refusal in an
Event. Its next pod then goes without a cache. If that one gets in, we were the cause: the leader sees the pod, and
pauses injection. If it is refused too, the cause is the pod's own, and its successors are injected again.
"""

import re
from contextlib import suppress

from msgspec import Struct

from compilecache.controller.cluster import Cluster
from compilecache.injection.summary import Pod
from compilecache.kube.client import ApiError
from compilecache.kube.kinds import Metadata
from compilecache.support.text import printable

_BETWEEN_LOOKS = 0.5  # Within this time, the watch shows a pod that was admitted.
# After this we leave one more pod uninjected, in case another refusal has hidden one that we cause.
_FORGOTTEN_AFTER = 6 * 3600.0
# A webhook's refusal, or that of a policy, Pod Security, OpenShift, a LimitRange or the API's own validation.
# Not a full quota: that passes, and the pod that then gets in would have gone without for nothing.
_REFUSAL = re.compile(
    r"admission webhook .* denied the request.*|is invalid: .*"
    r"|(?<=is forbidden: )(?!exceeded quota|status unknown for quota).*",
    re.S,
)


class _Attempts(Struct):
    """What one controller has tried since the last of its pods appeared."""

    revision: str
    since: float
    looked_at: float
    tried_without: set[str] = set()  # The refusals after which a pod was left uninjected.
    went_without: bool = False  # Whether the latest pod was.


class Refusals:
    """Picks the pod that is left uninjected. Each replica has its own, since what that proves is written on the pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._attempts: dict[str, _Attempts] = {}  # By the controller's uid, the oldest first.
        cluster.pods.listeners.append(self._pod_changed)

    async def of_earlier_pods(self, pod: Metadata) -> str:
        """Returns the words of a policy that refused this pod's predecessors, if this pod should be left uninjected."""
        owner, now = pod.controller.uid, self._cluster.clock.now()
        while self._attempts and now - self._attempts[oldest := next(iter(self._attempts))].since > _FORGOTTEN_AFTER:
            del self._attempts[oldest]
        attempts, revision = self._attempts.get(owner), pod.labels.get("controller-revision-hash", "")
        if owner and not (attempts and attempts.revision == revision):
            self._attempts.pop(owner, None)
            self._attempts[owner] = _Attempts(revision, since=now, looked_at=now)
        elif attempts and now - attempts.looked_at >= _BETWEEN_LOOKS:
            attempts.looked_at = now
            with suppress(ApiError):
                return await self._untried_refusal(pod, attempts)
        return ""

    async def _untried_refusal(self, pod: Metadata, attempts: _Attempts) -> str:
        went_without, attempts.went_without = attempts.went_without, False
        events = await self._cluster.events_about(pod.namespace, pod.controller.uid)
        recent = [event for event in events if event.type == "Warning" and event.last_seen >= attempts.since - 1]
        if not (latest := max(recent, key=lambda event: event.last_seen, default=None)):
            return ""
        if not (refusal := _REFUSAL.search(latest.message)):
            attempts.tried_without.clear()  # Something else stopped that pod, so it proved nothing.
            return ""
        text = " ".join(refusal[0].split())
        text = re.sub(rf"{re.escape(pod.generate_name)}\w*", pod.generate_name, text) if pod.generate_name else text
        # A policy may word its refusal of the bare pod differently, which is no reason to try again.
        attempts.went_without = not (went_without or text in attempts.tried_without)
        attempts.tried_without.add(text)
        return printable(text, 800) if attempts.went_without else ""

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not (old and old.uid == new.uid):
            self._attempts.pop(new.owner, None)
