"""A pod and its CompileCache in, a pod out."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct, structs

from compilecache.api import names
from compilecache.api.agent import PodConfig
from compilecache.api.healing import State
from compilecache.api.resource import CompileCache, without_nulls
from compilecache.api.spec import Spec
from compilecache.api.status import Problem, Reason
from compilecache.cache.controllers import LWS
from compilecache.cache.environment import Environment, environment
from compilecache.cache.frameworks import FRAMEWORKS, Framework
from compilecache.cache.groups import scope_of
from compilecache.injection import containers, first_release
from compilecache.injection.containers import Installation
from compilecache.injection.copies import name_of
from compilecache.injection.factors import Factors
from compilecache.injection.identity import workload_identity
from compilecache.injection.kinds import LimitRange, Quota
from compilecache.injection.model import DeclinedError, accelerators, has_probe, model_of, variables, volume_at
from compilecache.injection.resources import budget, check_room
from compilecache.injection.security import model_uid, security_context
from compilecache.store.layer.signing import public_keys
from compilecache.support.objects import Object, append, cloned, dig, listed, made, mapped, named
from compilecache.support.quantities import parse_duration, parse_quantity, parse_size

_CACHE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


class Surroundings(Struct, frozen=True):
    """What the pod's namespace holds."""

    cache: CompileCache | None
    obstacle: Problem | None = None  # Why no pod should be given this cache now.
    limit_ranges: list[LimitRange] = []
    quotas: list[Quota] = []
    now: float = 0


class Admission(Struct):
    pod: Object
    warnings: list[str] = []
    declined: Problem | None = None


def wanted_cache(pod: Object) -> str | None:
    return cache_name(mapped(pod, "metadata", "annotations"))


def cache_name(annotations: Mapping[str, object]) -> str | None:
    """The name that the annotations ask for, if a CompileCache could have it."""
    name = annotations.get(names.CACHE)
    return name if isinstance(name, str) and _CACHE_NAME.fullmatch(name) else None


def inject(original: Object, surroundings: Surroundings, installation: Installation) -> Admission:
    if not (name := wanted_cache(original)):
        written = dig(original, "metadata", "annotations", names.CACHE)
        return Admission(original, [f"no compile cache: {written!r} is not a CompileCache's name"] if written else [])
    pod = _labelled(original, name)
    if containers.config_of(pod):
        containers.repair_sidecar(pod)
        return Admission(pod)
    try:
        return Admission(pod, _add_cache(pod, _usable_cache(name, surroundings), surroundings, installation))
    except DeclinedError as error:
        pod = _labelled(original, name)
        pod["metadata"]["labels"][names.NOT_INJECTED] = str(error.problem.reason)
        pod["metadata"]["annotations"][names.NOT_INJECTED] = str(error)
        return Admission(pod, [f"no compile cache: {error}"], error.problem)


def _labelled(original: Object, name: str) -> Object:
    pod = cloned(original)
    labels = made(pod, "metadata", "labels")
    labels[names.CACHE] = name
    for marks in (labels, pod["metadata"]["annotations"]):
        marks.pop(names.NOT_INJECTED, None)
    return pod


def _usable_cache(name: str, surroundings: Surroundings) -> CompileCache:
    if not surroundings.cache:
        raise DeclinedError(Reason.CACHE_NOT_FOUND, f"there is no CompileCache {name} in the pod's namespace")
    if surroundings.cache.spec.mode == "Disabled":
        raise DeclinedError(Reason.DISABLED, f"CompileCache {name} is Disabled")
    if surroundings.obstacle:
        raise DeclinedError(Reason(surroundings.obstacle.reason), surroundings.obstacle.message)
    return surroundings.cache


def _add_cache(pod: Object, cache: CompileCache, surroundings: Surroundings, installation: Installation) -> list[str]:
    model = model_of(pod)
    _check_supported(pod, model)
    plan = _environment(pod, model, cache.spec)
    config = structs.replace(_config(pod, model, cache, plan), admitted=(name_of(pod), surroundings.now))
    if _starts_cold(cache, scope_of(pod["metadata"]["labels"], config.factors)):
        config = structs.replace(config, skips_load=True)
    resources = budget(pod, model, cache.spec.agent.resources, surroundings.limit_ranges)
    check_room(pod, resources, surroundings.limit_ranges, surroundings.quotas)

    mounts, bucket = containers.add_volumes(pod, cache), cache.spec.storage.bucket
    env, tokens = workload_identity(model) if bucket and not bucket.secret_name else ([], [])
    shared = {"env": env, "securityContext": security_context(pod, model), "volumeMounts": mounts + tokens}
    containers.add_agents(pod, installation, config, shared, resources)
    append(model, "volumeMounts", mounts[0])
    for variable in listed(model, "env"):  # In place, since later variables may refer to it.
        if variable["name"] in plan.variables:
            variable.pop("valueFrom", None)
            variable["value"] = plan.variables[variable["name"]]
    present = variables(model)
    append(model, "env", *({"name": name, "value": v} for name, v in plan.variables.items() if name not in present))
    return list(_warnings(pod, cache, config))


def _starts_cold(cache: CompileCache, scope: str) -> bool:
    """Whether healing wants this pod to be a cold attempt, in place of pods that failed and were replaced."""
    cases = cache.status.healing if cache.spec.healing == "Auto" else ()
    return any((case.scope, case.state) == (scope, State.REPLACING) for case in cases)


def _warnings(pod: Object, cache: CompileCache, config: PodConfig) -> Iterator[str]:
    bucket = cache.spec.storage.bucket
    has_secrets = config.signs or (bucket and bucket.secret_name)
    if has_secrets and (dig(pod, "spec", "shareProcessNamespace") or dig(pod, "spec", "hostPID")):
        yield "the model shares the agent's processes, so it can read the CompileCache's Secrets"
    for framework, variable in config.uncached.items():
        yield f"{framework} is not cached: the container sets {variable}; remove it or set overrideEnv"


def _check_supported(pod: Object, model: Object) -> None:
    everyone = listed(pod, "spec", "containers") + listed(pod, "spec", "initContainers")
    mounts = {mount["mountPath"].rstrip("/") + "/": mount for mount in listed(model, "volumeMounts")}
    if "windows" in (dig(pod, "spec", "os", "name"), dig(pod, "spec", "nodeSelector", "kubernetes.io/os")):
        cause = "the agent runs on Linux only"
    elif named(everyone, names.LOADER) or named(everyone, names.SIDECAR):
        cause = f"a container of the pod's own is named {names.LOADER} or {names.SIDECAR}"
    elif any(path.startswith(f"{names.ROOT}/") for path in mounts):
        cause = f"the container mounts a volume in {names.ROOT}"
    elif any(names.ROOT.startswith(path) and mount.get("readOnly") for path, mount in mounts.items()):
        cause = f"{names.ROOT} lies in a read-only volume"
    elif dig(pod, "spec", "hostUsers") is False:
        cause = "most shared filesystems cannot be mounted into a user namespace"
    else:
        return
    raise DeclinedError(Reason.POD_UNSUPPORTED, cause)


def _environment(pod: Object, model: Object, spec: Spec) -> Environment:
    program = " ".join(map(str, [model.get("image"), *listed(model, "command"), *listed(model, "args")]))
    wanted = (f for f in FRAMEWORKS.values() if spec.frameworks is None or f.name in spec.frameworks)
    frameworks = [framework for framework in wanted if not framework.harms(program)]
    frameworks += [Framework(extra.name, {extra.env: ""}) for extra in spec.extra_caches]
    move_temp = not accelerators(model) and _temp_is_private(pod, model)
    return environment(names.ROOT, frameworks, variables(model), override=spec.override_env, move_temp=move_temp)


def _temp_is_private(pod: Object, model: Object) -> bool:
    """Whether moving TMPDIR keeps its meaning. It does not if /tmp was made larger, quicker or shared."""
    if not (volume := volume_at(pod, model, "/tmp")):
        return True
    everyone = listed(pod, "spec", "containers") + listed(pod, "spec", "initContainers")
    users = [container for container in everyone if named(listed(container, "volumeMounts"), volume["name"])]
    return "emptyDir" in volume and not dig(volume, "emptyDir", "medium") and len(users) == 1


def _config(pod: Object, model: Object, cache: CompileCache, plan: Environment) -> PodConfig:
    spec = cache.spec
    size_cap = parse_size(spec.limits.pod_size)
    if disk := dig(model, "resources", "limits", "ephemeral-storage"):  # A pod is evicted for exceeding it.
        size_cap = min(size_cap, int(parse_quantity(disk)) // 4)
    bare = without_nulls(pod), without_nulls(model)
    factors = (found := Factors(*bare, spec.key)).hashes()
    former = dict.fromkeys(factors) | first_release.workload_factors(*bare, spec.key)
    return PodConfig(
        container=model["name"],
        store=cache.store_address,
        claim=cache.claim_name,
        grace_period=dig(pod, "spec", "terminationGracePeriodSeconds") or 30,
        signs=bool(spec.signing and spec.signing.secret_name),
        trusted_keys=tuple(public_keys(" ".join(spec.signing.trusted_keys))) if spec.signing else (),
        factors=factors,
        former_factors={name: value for name, value in former.items() if factors.get(name) != value},
        size_cap=size_cap,
        load_timeout=parse_duration(spec.limits.load_timeout),
        max_size=parse_size(spec.retention.max_size),
        max_age=parse_duration(spec.retention.max_age) if spec.retention.max_age else None,
        read_only=cache.only_reads,
        exclude=spec.exclude,
        folders=tuple(extra.name for extra in spec.extra_caches),
        rank_labels=found.rank_labels,
        is_alone=dig(pod, "metadata", "annotations", f"{LWS}/size") == "1",
        former_rank_labels=first_release.rank_labels(model, spec.key),
        any_uid=model_uid(pod, model) is None,
        await_ready=has_probe(pod, model),
        inherit=spec.key.inherit,
        inherit_graphs=spec.key.inherit_graphs,
        live_sharing=spec.live_sharing,
        uncached=plan.uncached,
    )
