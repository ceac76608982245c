"""What a pod's spec says of its ranks: how many pods its group has, and whether its container runs several."""

from msgspec import structs

from compilecache.api import names
from compilecache.keys.container import accelerator_count, variables
from compilecache.keys.controllers import GROUP_SIZE_VARIABLES, JOB_INDEX, LWS, POD_INDEX
from compilecache.keys.rank import rank_factors, starts_several_ranks
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, listed, mapped


def with_its_ranks(config: PodConfig, pod: Object, model: Object, leaders_spec: str) -> PodConfig:
    in_group = bool(rank_factors(mapped(pod, "metadata", "labels"), config))
    return structs.replace(
        config,
        has_ranks=in_group or _may_run_several(model),
        group_size=(_group_size(pod, model) or config.group_size) if in_group else 0,
        leaders_spec=leaders_spec,
    )


def _may_run_several(model: Object) -> bool:
    # Neither a claim nor that variable shows how many devices it stands for.
    is_uncounted = listed(model, "resources", "claims") or "NVIDIA_VISIBLE_DEVICES" in variables(model)
    command = " ".join(map(str, [*listed(model, "command"), *listed(model, "args")]))
    return bool(is_uncounted) or accelerator_count(model) > 1 or starts_several_ranks(command)


def _group_size(pod: Object, model: Object) -> int:
    annotations, own = mapped(pod, "metadata", "annotations"), variables(model)
    given = [annotations.get(names.GROUP_SIZE), annotations.get(f"{LWS}/size")]
    if mapped(pod, "metadata", "labels").keys().isdisjoint((JOB_INDEX, POD_INDEX)):  # Otherwise its owner knows better.
        given += map(own.get, GROUP_SIZE_VARIABLES)
    return next((int(text) for text in given if text and text.isdecimal() and len(text) < 7), 0)
