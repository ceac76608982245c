"""Finds the model container of a pod, and reads what matters about it."""

import re

from compilecache.api import names
from compilecache.api.status import Problem, Reason
from compilecache.support.objects import Object, dig, listed, mapped, named
from compilecache.support.quantities import parse_quantity

PROBE_PROXY = "queue-proxy"  # Knative, and so KServe, moves the model's readiness probe to this container.
_ACCELERATOR = re.compile(
    r"(nvidia\.com|gpu\.intel\.com|habana\.ai)/(?!.*(nic|sriov|rdma|hostdev)).*|.*/.*(gpu|tpu|npu|neuron|ascend).*",
    re.I,
)
_PART_OF_ONE = re.compile(r"mem|gpu.?cores?|percent|priority|millicores", re.I)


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


def accelerators(container: Object) -> dict[str, float]:
    asked = mapped(container, "resources", "requests") | mapped(container, "resources", "limits")
    amounts = {name: parse_quantity(amount) for name, amount in asked.items() if _ACCELERATOR.fullmatch(name)}
    amounts["claims"] = len(listed(container, "resources", "claims"))  # Dynamic resource allocation.
    return {name: amount for name, amount in amounts.items() if amount}


def accelerator_count(container: Object) -> float:
    """Returns the number of devices asked for. A claim counts as one, and a device's memory or cores as none."""
    return min(sum(amount for name, amount in accelerators(container).items() if not _PART_OF_ONE.search(name)), 4096)


def variables(container: Object) -> dict[str, str | None]:
    """Returns a container's variables. None stands for a value that only the kubelet will know."""
    return {e["name"]: None if e.get("valueFrom") else e.get("value") or "" for e in listed(container, "env")}


def field_read_by(source: Object) -> tuple[str, str]:
    """Returns "labels" or "annotations" and the name, if a downward API reference reads one of those."""
    match = re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", dig(source, "fieldRef", "fieldPath") or "")
    return (match[1], match[2]) if match else ("", "")


def limit_factors(model: Object) -> Object:
    cpu = dig(model, "resources", "limits", "cpu")  # Inductor builds the thread count into its kernels.
    amounts = accelerators(model) | ({"cpu": round(parse_quantity(cpu), 3)} if cpu else {})
    return {f"limit:{name}": amount for name, amount in amounts.items()}
