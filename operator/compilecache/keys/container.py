"""What a container's spec says of its accelerators, its limits and its variables."""

import re

from compilecache.support.objects import Object, dig, listed, mapped
from compilecache.support.quantities import parse_quantity

_ACCELERATOR = re.compile(
    r"(nvidia\.com|gpu\.intel\.com|habana\.ai)/(?!.*(nic|sriov|rdma|hostdev)).*|.*/.*(gpu|tpu|npu|neuron|ascend).*",
    re.I,
)
_PART_OF_ONE = re.compile(r"mem|gpu.?cores?|percent|priority|millicores", re.I)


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
