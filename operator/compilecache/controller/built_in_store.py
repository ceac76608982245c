"""What the operator does for the built-in store: it watches whether that is up, and guards the size of its claim."""

from compilecache.kube import resources
from compilecache.kube.client import Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import PodObject
from compilecache.support.objects import Object, cloned, dig, listed, mapped, seconds
from compilecache.support.quantities import parse_quantity

_SIZE = ("spec", "resources", "requests", "storage")
_MANAGED_SIZE = tuple(f"f:{name}" for name in _SIZE)


class BuiltInStore:
    def __init__(self, namespace: str, labels: str) -> None:
        """`labels` select its pod."""
        self._namespace = namespace
        self.pods = Informer(resources.PODS, PodObject, _ready_since, labels=labels)

    async def watch(self, api: Kube) -> None:
        await self.pods.run(api, (self._namespace,))

    @property
    def up_since(self) -> float:
        """Zero while it is down."""
        return max(self.pods.everything(), default=0)


def _ready_since(pod: PodObject) -> float:
    ready = pod.status.condition("Ready", "True")
    return seconds(ready.last_transition_time) if ready and not pod.metadata.deletion_timestamp else 0


def with_its_size_kept(claim: Object, old: Object) -> Object:
    """Returns an update of the store's claim in a form that cannot fail a rollback or an upgrade.

    A claim cannot shrink, but each of the chart's revisions holds the size of its own day.
    """
    claim = cloned(claim)
    size, old_size = dig(claim, *_SIZE), dig(old, *_SIZE)
    # A size that is above the volume's may come down, to recover from an expansion that has failed.
    least = dig(old, "status", "capacity", "storage") or old_size
    if parse_quantity(size) < parse_quantity(old_size) and parse_quantity(size) <= parse_quantity(least):
        claim["spec"]["resources"]["requests"]["storage"] = old_size
    # Whoever has enlarged it by hand would own that field, and Helm's server-side apply would refuse to set it.
    for manager in listed(claim, "metadata", "managedFields"):
        if manager.get("operation") == "Update":
            mapped(manager, "fieldsV1", *_MANAGED_SIZE[:-1]).pop(_MANAGED_SIZE[-1], None)
    return claim
