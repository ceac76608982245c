"""What the cluster says of a plan before a pod is started. These are reads and dry runs."""

from msgspec import structs

from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, why_not_injected
from compilecache.cli.cluster.sidecar_log import SidecarLog
from compilecache.cli.commands.warm.outcome import CannotWarmError, WarmUpError
from compilecache.cli.manifests import config_maps
from compilecache.cli.manifests.templates import key_of_spec
from compilecache.injection.containers import config_of
from compilecache.injection.summary import summarize
from compilecache.keys.key import FETCHED, IMAGE_ID, Key, factor_label
from compilecache.kube.kinds import PodObject
from compilecache.protocol.outcomes import ErrorReason
from compilecache.protocol.pod_config import PodConfig
from compilecache.protocol.remedies import with_remedy
from compilecache.protocol.reports import Observation
from compilecache.support.objects import Object, listed, mapped, named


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


def admitted(cluster: Cluster, own: Object, real: Object, may_be_a_rank: bool) -> tuple[Object, PodConfig]:
    """Returns the warm-up pod as the webhooks leave it. Raises CannotWarmError unless it has the real pods' key."""
    (pod, config, key), (_, _, real_key) = (_injected(cluster, each) for each in (own, real))
    if real_key.in_group and not may_be_a_rank:
        raise CannotWarmError("its pods are ranks of a group, and find each other by names that a copy would not have")
    if differing := key.differences(real_key):
        raise CannotWarmError(
            f"a warm-up would differ from the real pods in: {'; '.join(map(factor_label, differing))}"
        )
    if config.observed.fetches:
        raise CannotWarmError(with_remedy(ErrorReason.CODE_UNKNOWN, f"its command installs or clones code ({FETCHED})"))
    if config.read_only:
        raise CannotWarmError("its CompileCache only reads. Warm one that writes, and `sync` from that")
    return pod, config


def check_the_real_pods(cluster: Cluster, cache: CompileCache, pod: Object, observed: dict[str, str]) -> None:
    """Raises if running pods show that the real ones will observe other factors than the warm-up did."""
    config = config_of(pod)
    assert config
    model = named(pod["spec"]["containers"], config.container)
    own_claims = {volume["name"] for volume in listed(pod, "spec", "volumes") if volume.get("ephemeral")}
    places = [mount["mountPath"].rstrip("/") for mount in listed(model, "volumeMounts") if mount["name"] in own_claims]
    for other in cluster.injected_pods(cache):
        own, state = config_of(other), summarize(PodObject.parse(other))
        if not own or state.is_warm_up or state.finished or not state.model.image_id:
            continue
        keeps_its_image = own.image == config.image and model.get("imagePullPolicy") != "Always"
        if keeps_its_image and observed.get(IMAGE_ID, state.model.image_id) != state.model.image_id:
            raise WarmUpError(
                f"node {state.node} holds another image under {config.image}, so pods there will miss. "
                "Name the image by its digest, or set imagePullPolicy to Always"
            )
        if places and own.workload == config.workload:
            theirs = SidecarLog.fetch(cluster, state.name).observed or Observation({})
            for factor in (f"{kind}:{place}" for place in places for kind in ("code", "packages")):
                if theirs.factors.get(factor) != observed.get(factor):
                    raise WarmUpError(f"pod {state.name} has other code on its own claim ({factor}), so it will miss")


def assumptions(pod: Object, config: PodConfig, in_the_manifests: set[str]) -> list[str]:
    """Says what the key rests on that the manifests do not show."""
    unseen = sorted(set(config_maps.read_by(pod)) - in_the_manifests)
    parts = [f"ConfigMap {name}" for name in unseen]
    parts += [f"the image behind {config.image}"] if config.observed.image == "tag" else []
    parts += [f"any code in {volume.factor.removeprefix('code:')}" for volume in config.observed.code]
    return [f"that holds until one of these changes: {', '.join(parts)}"] if parts else []


def key_in_use(cluster: Cluster, cache: CompileCache, pod: Object, config: PodConfig) -> str:
    """Returns the key of a Ready pod with this spec and placement, if the store holds it. Otherwise ""."""
    if not config.observed.is_in_the_spec:  # That pod may have started before a tag moved, or a ConfigMap was edited.
        return ""
    stored = {each.key for each in cache.status.keys}
    for other in cluster.injected_pods(cache):
        own, state = config_of(other), summarize(PodObject.parse(other))
        is_alike = own and (own.factors, _placement(other)) == (config.factors, _placement(pod)) and state.uses(cache)
        if is_alike and state.model.has_probe and state.model.ready and state.load and state.load.key in stored:
            return state.load.key
    return ""


def _injected(cluster: Cluster, pod: Object) -> tuple[Object, PodConfig, Key]:
    if not (config := config_of(answer := cluster.dry_run(pod))):
        raise CannotWarmError(f"its pods would get no cache: {why_not_injected(answer)}")
    return answer, config, key_of_spec(answer, config)


def _placement(pod: Object) -> list[object]:
    return [mapped(pod, "spec", "nodeSelector"), mapped(pod, "spec", "affinity", "nodeAffinity")]
