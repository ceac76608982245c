"""Resources for our containers that keep the pod's QoS class, its HPA, and its namespace's rules."""

import math
from collections.abc import Iterable

from msgspec import Struct

from compilecache.api.agent_spec import Resources
from compilecache.api.resource import as_object
from compilecache.api.status import Reason
from compilecache.injection.model import DeclinedError, all_containers, long_running_containers
from compilecache.kube.kinds import Amounts, Limit, LimitRange, Quota, Scope
from compilecache.support.objects import Object, cloned, dig, listed, made, mapped
from compilecache.support.quantities import parse_quantity

_DISK = "ephemeral-storage"
_KINDS, _PARTS = ("cpu", "memory"), ("requests", "limits")
_LEAST_MEMORY = 128 << 20  # Below this, the loader risks being killed, and then the pod would never start.
_SIDECAR = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}}
_GUARANTEED_SIDECAR = {"limits": {"cpu": "250m", "memory": "256Mi"}}
# An init container's request can fix the pod's NUMA node before its GPU is chosen, and is the floor of any resize.
_LOADER_RESERVES = {"cpu": 0.9, "memory": 512 << 20}
_FOR_LOGS = {"requests": "1Mi", "limits": "128Mi"}


class Budget(Struct):
    loader: Object
    sidecar: Object


class _Bounds(Struct):
    """What a namespace's LimitRanges allow a container, of one kind of resource."""

    least: float
    most: float
    ratio: float

    @classmethod
    def of(cls, rules: list[Limit], kind: str) -> "_Bounds":
        return cls(
            max(_bounds((rule.min for rule in rules), kind), default=0),
            min(_bounds((rule.max for rule in rules), kind), default=math.inf),
            min(_bounds((rule.max_limit_request_ratio for rule in rules), kind), default=math.inf),
        )


def budget(pod: Object, model: Object, wanted: Resources, limit_ranges: list[LimitRange]) -> Budget:
    rules, given = _rules(limit_ranges, "Container"), as_object(wanted)
    if _Bounds.of(rules, "memory").most < _LEAST_MEMORY:
        raise DeclinedError(Reason.LIMIT_RANGE_EXCEEDED, "a LimitRange allows less than the agent's 128Mi of memory")
    planned = (
        _from_pod_resources(pod, rules)
        if _has_any(pod["spec"])
        else _from_container_resources(pod, model, given, rules)
    )
    # A limit on our containers alone would become the whole pod's.
    request, limit = (
        _amount(given[part].get(_DISK) or (dig(model, "resources", part, _DISK) and _FOR_LOGS[part])) for part in _PARTS
    )
    for resources in (planned.loader, planned.sidecar):
        _put(resources, _DISK, request, limit if disk_limit(pod) else 0, _Bounds.of(rules, _DISK))
    return planned


def disk_limit(pod: Object) -> float:
    """Returns the limit that the kubelet holds all of a pod's files to, emptyDirs included. Zero for none."""

    def limits(containers: list[Object]) -> list[float]:
        return [_amount(dig(container, "resources", "limits", _DISK)) for container in containers]

    return max([sum(limits(long_running_containers(pod))), *limits(listed(pod, "spec", "initContainers"))])


def _from_container_resources(pod: Object, model: Object, given: Object, rules: list[Limit]) -> Budget:
    containers, planned = all_containers(pod), Budget({}, {})
    guaranteed = all(_is_guaranteed(container, kind) for container in containers for kind in _KINDS)
    sidecar = _GUARANTEED_SIDECAR if guaranteed else _SIDECAR if any(map(_has_any, containers)) else {}
    for kind in _KINDS:
        bounds = _Bounds.of(rules, kind)
        bounds.ratio = 1 if guaranteed else bounds.ratio
        # An init container may take what the model takes at no cost to scheduling or quota.
        request, limit = (_amount(dig(model, "resources", part, kind)) for part in _PARTS)
        if (request := request or limit) > _LOADER_RESERVES[kind]:
            request = _LOADER_RESERVES[kind]
            limit = min(limit, request * max(1, bounds.ratio - 0.01))  # With room for rounding.
        loader = {"requests": {kind: request}, "limits": {kind: limit}}
        for resources, base in ((planned.loader, loader), (planned.sidecar, sidecar)):
            request, limit = (_amount(given[part].get(kind) or dig(base, part, kind)) for part in _PARTS)
            limit = limit and max(limit, _LEAST_MEMORY if kind == "memory" else 0)
            request = request if given["requests"].get(kind) else min(request, limit or math.inf)
            _put(resources, kind, request, limit, bounds)
            if guaranteed and kind == "cpu":
                _share_cores(resources, bounds)
    return planned


def _share_cores(resources: Object, bounds: _Bounds) -> None:
    """Moves a whole number of cores by a millicore. Under the static CPU manager, whole cores would be exclusive."""
    cores = _amount(resources["limits"]["cpu"])
    if cores.is_integer():
        cores += -0.001 if cores > bounds.least else 0.001
        _put(resources, "cpu", cores, cores, bounds)


def _from_pod_resources(pod: Object, rules: list[Limit]) -> Budget:
    """Returns the budget in a pod with its own resources.

    We name none, unless a LimitRange would fill in its defaults.
    """
    resources: Object = {}
    for kind in _KINDS if rules else ():
        bounds = _Bounds.of(rules, kind)
        request, limit = (_amount(dig(pod, "spec", "resources", part, kind)) for part in _PARTS)
        own_limit = min(_amount(_SIDECAR["limits"][kind]), limit or math.inf)
        _put(resources, kind, max(bounds.least, own_limit / bounds.ratio), own_limit, bounds, may_request_nothing=True)
        taken = sum(_amount(dig(other, "resources", "requests", kind)) for other in long_running_containers(pod))
        if round(taken + _amount(resources["requests"][kind]), 6) > (request or limit or math.inf):
            cause = f"the pod's own {kind} has no room for what a LimitRange makes the sidecar request"
            raise DeclinedError(Reason.LIMIT_RANGE_EXCEEDED, cause)
    return Budget(resources, cloned(resources))


def _put(
    resources: Object, kind: str, request: float, limit: float, bounds: _Bounds, may_request_nothing: bool = False
) -> None:
    """Writes a request and a limit, as near as the bounds allow. Zero leaves either out."""
    if limit:
        limit = min(max(limit, request, bounds.least), bounds.most)
        request = max(request if request or may_request_nothing else limit, limit / bounds.ratio)
        made(resources, "limits")[kind] = _spelled(kind, limit)
    if request or may_request_nothing:
        made(resources, "requests")[kind] = _spelled(kind, min(max(request, bounds.least), bounds.most))


def check_room(pod: Object, planned: Budget, limit_ranges: list[LimitRange], quotas: list[Quota]) -> None:
    """Declines a pod that would be admitted without our containers, and refused with them."""
    running = [mapped(container, "resources") for container in long_running_containers(pod)]
    rules = _rules(limit_ranges, "Pod")
    quotas = [quota for quota in quotas if _applies(quota, pod)]
    for kind in (*_KINDS, _DISK):
        bare = {part: sum(_amount(dig(own, part, kind)) for own in running) for part in _PARTS}
        ours = {
            part: max(total + _amount(dig(planned.sidecar, part, kind)), _amount(dig(planned.loader, part, kind)))
            for part, total in bare.items()
        }
        for part in _PARTS:
            if whole := _amount(dig(pod, "spec", "resources", part, kind)):  # It stands for all containers'.
                bare[part] = ours[part] = whole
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


def _applies(quota: Quota, pod: Object) -> bool:
    scopes = [*(Scope(scope_name=name) for name in quota.spec.scopes), *quota.spec.scope_selector.match_expressions]
    return all(_is_in_scope(pod, scope) for scope in scopes)


def _is_in_scope(pod: Object, scope: Scope) -> bool:
    """Whether the pod matches one of a quota's scopes. A scope that is not known here is taken to match."""
    if scope.scope_name in ("Terminating", "NotTerminating"):
        return (dig(pod, "spec", "activeDeadlineSeconds") is not None) == (scope.scope_name == "Terminating")
    if scope.scope_name == "PriorityClass":
        name = dig(pod, "spec", "priorityClassName")
        matches = name in scope.values if scope.operator in ("In", "NotIn") else bool(name)
        return matches == (scope.operator in ("In", "Exists"))
    return True


def _rules(limit_ranges: list[LimitRange], kind: str) -> list[Limit]:
    return [rule for found in limit_ranges for rule in found.spec.limits or () if rule.type == kind]


def _has_any(holder: Object) -> bool:
    return any(_amount(dig(holder, "resources", part, kind)) for part in _PARTS for kind in _KINDS)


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
