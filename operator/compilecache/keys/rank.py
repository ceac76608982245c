"""A pod's place in its group. Ranks trace different graphs, so each has a key of its own."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase, translate

from compilecache.keys.controllers import CONTROLLERS, LWS, RANK_FACTORS, SIZE_FACTORS
from compilecache.protocol.pod_config import PodConfig

_WORKER_INDEX = f"{LWS}/worker-index"
_LAUNCHER = re.compile(
    r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate\s+launch|deepspeed|mpirun|mpiexec|srun)\b"
    r"|(-(tensor|pipeline|data)[-_]parallel[-_]size|\s--?[tpd]p(-size)?)[\s=]+(?!1\b)"
)
_RANK_LABELS = [label for controller in CONTROLLERS for label in controller.rank_labels.split()]
_LEADER_LABEL = re.compile("|".join(translate(name) for each in CONTROLLERS for name in each.leader_labels.split()))


def labels_with_a_rank(labels: Mapping[str, str], more_labels: Iterable[str]) -> list[str]:
    return [name for name in sorted({*_RANK_LABELS, *more_labels}) if name in labels]


def rank_factors(labels: Mapping[str, str], config: PodConfig) -> dict[str, str]:
    """Returns the factors that a pod's rank adds to its key. Empty for a pod that is in no group."""
    found = labels_with_a_rank(labels, config.rank_labels)
    if config.is_alone:
        found = [name for name in found if name != _WORKER_INDEX]
    if not (found or config.own_rank):
        return {}
    parts = [f"{name.rpartition('/')[2]}={labels[name]}" for name in found]
    factors = {"rank": ",".join(filter(None, [*parts, config.own_rank]))}
    # A worker often learns the model from its leader. The revision covers that spec too, but with its harmless parts.
    if _WORKER_INDEX in found and is_a_leaders_worker(labels):
        factors["group"] = config.leaders_spec or labels.get(f"{LWS}/template-revision-hash", "")
    elif not factors["rank"].endswith("=0") and (of_the_leader := _leader_labels(labels)):
        factors["group"] = " ".join(of_the_leader)
    return factors


def _leader_labels(labels: Mapping[str, str]) -> list[str]:
    return [labels[name] for name in sorted(labels) if _LEADER_LABEL.match(name)]


def is_a_leaders_worker(labels: Mapping[str, str]) -> bool:
    return labels.get(_WORKER_INDEX, "0") != "0"


def starts_several_ranks(command: str) -> bool:
    return bool(_LAUNCHER.search(command))


def may_be_alone(rank: str) -> bool:
    """Whether the pod may have no other ranks. Nothing on a Ray head shows whether it has workers."""
    return "node-type=head" in rank.split(",")


def holds_the_rank(factor: str) -> bool:
    return any(fnmatchcase(factor, pattern) for pattern in RANK_FACTORS.split())


def holds_the_size(factor: str) -> bool:
    return factor in SIZE_FACTORS.split()
