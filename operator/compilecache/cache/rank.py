"""A pod's place in its group. Ranks compile different code, so each has a key of its own."""

from collections.abc import Iterable, Mapping

from compilecache.cache.controllers import CONTROLLERS, LWS

_RANK_LABELS = [label for controller in CONTROLLERS for label in controller.rank_labels.split()]


def rank_factors(labels: Mapping[str, str], more_labels: Iterable[str] = ()) -> dict[str, str]:
    """Empty for a pod that is in no group."""
    found = [name for name in sorted({*_RANK_LABELS, *more_labels}) if name in labels]
    factors = {"rank": ",".join(f"{name.rpartition('/')[2]}={labels[name]}" for name in found)} if found else {}
    # A worker often learns the model from its leader, and the revision covers the leader's spec too.
    if labels.get(f"{LWS}/worker-index", "0") != "0":
        factors["group"] = labels.get(f"{LWS}/template-revision-hash", "")
    return factors
