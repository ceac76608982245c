"""Finds the model container of a pod, and reads what matters about it."""

from compilecache.api import names
from compilecache.api.status import Problem, Reason
from compilecache.keys.container import accelerators
from compilecache.support.objects import Object, listed, mapped, named

PROBE_PROXY = "queue-proxy"  # Knative, and so KServe, moves the model's readiness probe to this container.


class DeclinedError(Exception):
    """The pod is better off without a cache."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(reason, message)


def model_of(pod: Object) -> Object:
    containers, annotations = listed(pod, "spec", "containers"), mapped(pod, "metadata", "annotations")
    if wanted := annotations.get(names.CONTAINER):
        if not (chosen := named(containers, wanted)):
            raise DeclinedError(Reason.CONTAINER_NOT_FOUND, f"{names.CONTAINER} names {wanted!r}, which the pod lacks")
        return chosen
    candidates = [container for container in containers if accelerators(container)] or containers
    return named(candidates, annotations.get("kubectl.kubernetes.io/default-container", "")) or candidates[0]


def all_containers(pod: Object) -> list[Object]:
    return listed(pod, "spec", "containers") + listed(pod, "spec", "initContainers")


def long_running_containers(pod: Object) -> list[Object]:
    sidecars = [c for c in listed(pod, "spec", "initContainers") if c.get("restartPolicy") == "Always"]
    return listed(pod, "spec", "containers") + sidecars


def has_probe(pod: Object, model: Object) -> bool:
    """Whether being Ready says that the model works."""
    proxy = named(listed(pod, "spec", "containers"), PROBE_PROXY)
    return bool(model.get("readinessProbe") or model.get("startupProbe") or proxy.get("readinessProbe"))
