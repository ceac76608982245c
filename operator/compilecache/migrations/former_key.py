"""How the first release made a key in the pod, so that what it stored is still found. Nothing here may change."""

import re
from collections.abc import Iterable, Mapping

from compilecache.keys.hardware import cpu_factor, cpu_flags
from compilecache.keys.key import Key, key_here
from compilecache.keys.rank import holds_the_rank
from compilecache.keys.reuse import Difference, difference

_NOT_INSTRUCTIONS = re.compile(
    r".*(tsc_\w+|_tsc|ssbd|ibrs|ibpb|stibp|apic|apicid|perfmon|perfctr|topology)(_\w+)?"
    r"|hypervisor|rep_good|cpuid(_fault)?|pti|md_clear|flush_l1d|arch_capabilities|invpcid_single|aperfmperf|ht"
    r"|hwp(_\w+)?|vmx|svm(_lock)?|ept(_ad)?|vpid|vnmi|tpr_shadow|flexpriority|npt|nrip_save|arat|ida|pts|pln|dtherm"
)
_UNRECORDED = ("device", "positional", "order")
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_RANK_LABELS = (
    _WORKER_INDEX,
    "ray.io/node-type",
    "ray.io/group",
    "ray.io/replica-host-index",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "jobset.sigs.k8s.io/job-index",
    "batch.kubernetes.io/job-completion-index",
)


def key(workload: Mapping[str, str], root: str, system: str = "/") -> Key:
    flags = [flag for flag in cpu_flags(system) if not _NOT_INSTRUCTIONS.fullmatch(flag)]
    return Key(key_here(workload, root, system).factors | {"cpu": cpu_factor(flags)})


def rank_factors(labels: Mapping[str, str], more_labels: Iterable[str]) -> dict[str, str]:
    found = [name for name in sorted({*_RANK_LABELS, *more_labels}) if name in labels]
    factors = {"rank": ",".join(f"{name.rpartition('/')[2]}={labels[name]}" for name in found)} if found else {}
    if labels.get(_WORKER_INDEX, "0") != "0":
        factors["group"] = labels.get("leaderworkerset.sigs.k8s.io/template-revision-hash", "")
    return factors


def former_difference(current: Key, former: Key, stored: Key) -> Difference:
    """Compares a pod with a key that the first release stored, by the key that this release would have given it."""
    here = former.with_observed(current.assuming(stored).observed)
    return difference(here, stored, unrecorded_factors(current, former))


def unrecorded_factors(current: Key, former: Key) -> tuple[str, ...]:
    """Returns the factors that tell apart pods to which that release gave one key. Its graphs may be another pod's."""
    added = current.factors.keys() - former.factors.keys()
    found = [name for name in added if name in _UNRECORDED or name.startswith(("sidecar:", "env:"))]
    # A flag that cuts the rank from the host's name is the same text in every pod.
    told_ranks_apart = any(map(holds_the_rank, former.factors)) and "pod-index=" not in current.factors.get("rank", "")
    return (*sorted(found), *(["rank"] if "rank" in added and not told_ranks_apart else []))
