"""The pods of each group, and what holds for a group as a whole."""

from msgspec import Struct

from compilecache.injection.summary import Pod
from compilecache.kube.informer import Index, Informer
from compilecache.support.clock import Clock

GroupId = tuple[str, str, str]

# A view is kept this long for each of its ranks. Otherwise every report of a large group would go through all of it.
_KEPT_FOR = 0.001


class GroupView(Struct, frozen=True):
    pods: dict[str, Pod]  # By uid.
    ready_since: float  # Zero unless all its models run, and have passed the probes that they have.
    first: Pod | None  # The warm rank that stands for the group's files.

    @property
    def has_other_ranks(self) -> bool:
        return len(self.pods) > 1

    @classmethod
    def of(cls, pods: list[Pod]) -> "GroupView":
        models = [pod.model for pod in pods if not pod.finished]
        probed = [model.ready_since for model in models if model.has_probe]
        is_ready = probed and all(probed) and all(model.up_since for model in models)
        return cls({pod.uid: pod for pod in pods}, max(probed) if is_ready else 0, first_warm_rank(pods))


def first_warm_rank(pods: list[Pod]) -> Pod | None:
    warm = (pod for pod in pods if pod.start == "warm")
    return min(warm, key=lambda pod: (pod.rank.place if pod.rank else "", -pod.loaded_at), default=None)


class Groups:
    def __init__(self, pods: Informer[Pod], clock: Clock) -> None:
        self._now = clock.monotonic
        self._index = Index(pods, lambda pod: pod.group_id, lambda pod: pod.uid)
        self._views: dict[GroupId, tuple[float, GroupView]] = {}  # With the time until which each is kept.

    def pods_of(self, pod: Pod) -> dict[str, Pod]:
        return {each.uid: each for each in self._index.get(pod.group_id)}

    def of(self, pod: Pod) -> GroupView:
        """A pod that is in no group counts as one of its own."""
        if not pod.group_id:
            return GroupView.of([pod])
        now = self._now()
        if pod.group_id not in self._views or self._views[pod.group_id][0] <= now:
            self._views = {group: kept for group, kept in self._views.items() if kept[0] > now}
            pods = list((self.pods_of(pod) | {pod.uid: pod}).values())
            self._views[pod.group_id] = now + _KEPT_FOR * len(pods), GroupView.of(pods)
        return self._views[pod.group_id][1]
