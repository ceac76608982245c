"""Which pods fail together, and so go cold together."""

from collections.abc import Mapping

from compilecache.cache.key import hashed

_LWS = "leaderworkerset.sigs.k8s.io"


def scope_of(labels: Mapping[str, str], factors: Mapping[str, str]) -> str:
    """A pod and its replacements, with all ranks of its group. It uses no label that a webhook adds."""
    indexed = "batch.kubernetes.io/job-completion-index" in labels
    owner = (
        labels.get(f"{_LWS}/name") and [labels[f"{_LWS}/name"], labels.get(f"{_LWS}/template-revision-hash")],
        labels.get("jobset.sigs.k8s.io/jobset-name"),
        labels.get("ray.io/cluster"),
        indexed and labels.get("batch.kubernetes.io/job-name"),
    )
    return hashed(next(filter(None, owner), factors))


def group_index(labels: Mapping[str, str]) -> str:
    return labels.get(f"{_LWS}/group-index", "")
