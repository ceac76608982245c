"""A namespace's label opts its pods in, by giving them the annotation. No workload is changed."""

from compilecache.api import names
from compilecache.api.resource import has_opted_out
from compilecache.keys.container import accelerators
from compilecache.support.objects import Object, cloned, dig, listed, made, mapped

WITH_AN_ACCELERATOR, EVERY_POD = "true", "all"  # The label's values.
_MIRROR = "kubernetes.io/config.mirror"  # Such a pod only shows one that a kubelet runs from a file.


def label_of(namespace: Object | None) -> str:
    return str(dig(namespace, "metadata", "labels", names.ENABLED) or "")


def asks_for_an_accelerator(pod: Object) -> bool:
    return any(map(accelerators, listed(pod, "spec", "containers")))


def is_opted_in_by(label: str, pod: Object) -> bool:
    annotations = mapped(pod, "metadata", "annotations")
    if has_opted_out(annotations) or annotations.get(names.CACHE) or _MIRROR in annotations:
        return False
    return label == EVERY_POD or (label == WITH_AN_ACCELERATOR and asks_for_an_accelerator(pod))


def under_its_namespace(label: str, pod: Object) -> Object:
    """Returns the pod as a namespace with that label leaves it."""
    if is_opted_in_by(label, pod):
        made(pod := cloned(pod), "metadata", "annotations")[names.CACHE] = names.DEFAULT_CACHE
    return pod
