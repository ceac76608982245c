"""Resources for our containers that keep the pod's QoS class, its HPA, and its namespace's rules."""

import math
from collections.abc import Iterable

from msgspec import Struct, structs

from compilecache.api.spec import Resources
from compilecache.api.status import Reason
from compilecache.injection.kinds import Amounts, Limit, LimitRange, Quota
from compilecache.injection.model import DeclinedError
from compilecache.support.objects import Object, dig, listed, mapped
from compilecache.support.quantities import parse_quantity

_LEAST_MEMORY = 128 << 20  # Below this, the loader risks being killed, and then the pod would never start.
_SIDECAR = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}}
_GUARANTEED_SIDECAR = {"limits": {"cpu": "250m", "memory": "256Mi"}}
_KINDS = ("cpu", "memory")


class Budget(Struct):
    loader: Object
    sidecar: Object


def budget(pod: Object, model: Object, wanted: Resources, limit_ranges: list[LimitRange]) -> Budget:
    if _has_any(pod["spec"]):
        return Budget({}, {})  # Our containers share the pod's own budget, and any of their own could exceed it.
    containers = listed(pod, "spec", "containers") + listed(pod, "spec", "initContainers")
    guaranteed = all(_is_guaranteed(container, kind) for container in containers for kind in _KINDS)
    sidecar = _GUARANTEED_SIDECAR if guaranteed else _SIDECAR if any(map(_has_any, containers)) else {}
    rules = _rules(limit_ranges, "Container")
    # An init container may take what the model takes at no cost to scheduling or quota.
    return Budget(*(_fitted(base, wanted, guaranteed, rules) for base in (mapped(model, "resources"), sidecar)))


def _fitted(base: Object, wanted: Resources, guaranteed: bool, rules: list[Limit]) -> Object:
    fitted: Object = {}
    for kind in _KINDS:
        request = _amount(structs.asdict(wanted.requests)[kind] or dig(base, "requests", kind))
        limit = _amount(structs.asdict(wanted.limits)[kind] or dig(base, "limits", kind))
        least = max(_bounds((rule.min for rule in rules), kind), default=0)
        most = min(_bounds((rule.max for rule in rules), kind), default=math.inf)
        ratios = _bounds((rule.max_limit_request_ratio for rule in rules), kind)
        needed = _LEAST_MEMORY if kind == "memory" else 0
        if most < needed:
            raise DeclinedError(
                Reason.LIMIT_RANGE_EXCEEDED, "a LimitRange allows less than the agent's 128Mi of memory"
            )
        if limit:
            limit = min(max(limit, request, least, needed), most)
            ratio = 1 if guaranteed else min(ratios, default=math.inf)
            request = max(request or limit, limit / ratio)
            fitted.setdefault("limits", {})[kind] = _spelled(kind, limit)
        if request:
            fitted.setdefault("requests", {})[kind] = _spelled(kind, min(max(request, least), most))
    return fitted


def check_room(pod: Object, planned: Budget, limit_ranges: list[LimitRange], quotas: list[Quota]) -> None:
    """Declines a pod that would be admitted without our containers, and refused with them."""
    sidecars = [c for c in listed(pod, "spec", "initContainers") if c.get("restartPolicy") == "Always"]
    running = [mapped(container, "resources") for container in listed(pod, "spec", "containers") + sidecars]
    rules = _rules(limit_ranges, "Pod")
    for kind in _KINDS:
        bare = {part: sum(_amount(dig(own, part, kind)) for own in running) for part in ("requests", "limits")}
        ours = {
            part: max(total + _amount(dig(planned.sidecar, part, kind)), _amount(dig(planned.loader, part, kind)))
            for part, total in bare.items()
        }
        ratios = _bounds((rule.max_limit_request_ratio for rule in rules), kind)
        caps = _bounds((rule.max for rule in rules), kind) + [ratio * ours["requests"] for ratio in ratios]
        if ours["limits"] > min(caps, default=math.inf):
            raise DeclinedError(
                Reason.LIMIT_RANGE_EXCEEDED, f"the sidecar would take the pod past a LimitRange's {kind}"
            )
        for part, name in (("requests", kind), ("requests", f"requests.{kind}"), ("limits", f"limits.{kind}")):
            for status in (quota.status for quota in quotas if quota.status.hard.get(name)):
                room = round(_amount(status.hard[name]) - _amount(status.used.get(name)), 6)
                if round(bare[part], 6) <= room < round(ours[part], 6):
                    raise DeclinedError(Reason.QUOTA_EXCEEDED, f"the quota on {name} has no room for the sidecar")


def _rules(limit_ranges: list[LimitRange], kind: str) -> list[Limit]:
    return [rule for found in limit_ranges for rule in found.spec.limits or () if rule.type == kind]


def _has_any(holder: Object) -> bool:
    return any(_amount(dig(holder, "resources", part, kind)) for part in ("requests", "limits") for kind in _KINDS)


def _is_guaranteed(container: Object, kind: str) -> bool:
    limit, request = (dig(container, "resources", part, kind) for part in ("limits", "requests"))
    return bool(_amount(limit)) and (request is None or _amount(request) == _amount(limit))


def _bounds(bounds: Iterable[Amounts], kind: str) -> list[float]:
    return [amount for bound in bounds if (amount := _amount(bound.get(kind)))]


def _amount(quantity: str | float | None) -> float:
    return parse_quantity(quantity or 0)


def _spelled(kind: str, amount: float) -> str:
    if kind == "cpu":
        return f"{math.ceil(round(amount * 1000, 6))}m"
    return f"{int(amount) >> 20}Mi" if amount % (1 << 20) == 0 else str(math.ceil(amount))
