"""What the cluster says of a plan before a pod is started. These are reads and dry runs."""

from msgspec import structs

from compilecache.api.agent import PodConfig
from compilecache.api.resource import CompileCache
from compilecache.cache.key import Key, factor_label
from compilecache.cli.kubectl import Kubectl, why_not_injected
from compilecache.cli.templates import key_of_spec
from compilecache.cli.warm.outcome import CannotWarmError
from compilecache.cli.warm.plan import WarmUpPlan
from compilecache.injection.containers import config_of
from compilecache.injection.kinds import PodObject
from compilecache.injection.summary import summarize
from compilecache.support.objects import Object, dig, mapped


def check_cache(live: CompileCache | None, coming: CompileCache | None) -> None:
    """Refuses manifests that change the CompileCache's keys.

    The warm-up would get the old spec, and the real pods the new.
    """
    if not coming:
        return
    name = coming.metadata.name
    if not live:
        raise CannotWarmError(f"CompileCache {name} is not in the cluster yet; apply it first")
    before, after = _key_settings(live), _key_settings(structs.replace(live, spec=coming.spec))
    if changed := [part for part in before if before[part] != after[part]]:
        raise CannotWarmError(f"the manifests change {min(changed)} in CompileCache {name}; apply that first")


def _key_settings(cache: CompileCache) -> dict[str, object]:
    """Returns the settings that decide where a pod looks, and what it saves."""
    spec = cache.spec
    return {
        "storage": cache.store_location,
        "key": spec.key,
        "signing": spec.signing,
        "frameworks": spec.frameworks,
        "mode": spec.mode,
        "overrideEnv": spec.override_env,
        "exclude": spec.exclude,
        "bytecode": spec.bytecode,
        "seed": spec.seed,
        "extraCaches": spec.extra_caches,
    }


def admitted(kubectl: Kubectl, plan: WarmUpPlan) -> tuple[Object, PodConfig]:
    """Returns the warm-up pod as the webhooks leave it. Raises CannotWarmError unless it has the real pods' key."""
    (pod, config, key), (_, _, real_key) = (_injected(kubectl, each) for each in (plan.pod, plan.real_pod))
    if real_key.in_group and not dig(plan.job, "spec", "completionMode"):
        raise CannotWarmError("its pods are ranks of a group, and find each other by names that a copy would not have")
    if differing := key.differences(real_key):
        raise CannotWarmError(
            f"a warm-up would differ from the real pods in: {'; '.join(map(factor_label, differing))}"
        )
    if config.read_only:
        raise CannotWarmError("its CompileCache only reads. Warm one that writes, and `sync` from that")
    return pod, config


def key_in_use(kubectl: Kubectl, cache: CompileCache, pod: Object, config: PodConfig) -> str:
    """Returns the key of a Ready pod with this spec and placement, if the store holds it. Otherwise ""."""
    stored = {each.key for each in cache.status.keys}
    for other in kubectl.injected_pods(cache):
        own, state = config_of(other), summarize(PodObject.parse(other))
        is_alike = own and (own.factors, _placement(other)) == (config.factors, _placement(pod)) and state.uses(cache)
        if is_alike and state.model.has_probe and state.model.ready and state.load and state.load.key in stored:
            return state.load.key
    return ""


def _injected(kubectl: Kubectl, pod: Object) -> tuple[Object, PodConfig, Key]:
    if not (config := config_of(answer := kubectl.dry_run(pod))):
        raise CannotWarmError(f"its pods would get no cache: {why_not_injected(answer)}")
    return answer, config, key_of_spec(answer, config)


def _placement(pod: Object) -> list[object]:
    return [mapped(pod, "spec", "nodeSelector"), mapped(pod, "spec", "affinity", "nodeAffinity")]
