"""Which pods fail together, and so go cold together."""

from collections.abc import Mapping

from compilecache.cache.key import hashed
from compilecache.cache.rank import JOB_INDEX, LWS


def scope_of(labels: Mapping[str, str], factors: Mapping[str, str]) -> str:
    """A pod and its replacements, with all ranks of its group. It uses no label that a webhook adds."""
    owner = (
        labels.get(f"{LWS}/name") and [labels[f"{LWS}/name"], labels.get(f"{LWS}/template-revision-hash")],
        labels.get("jobset.sigs.k8s.io/jobset-name"),
        labels.get("ray.io/cluster"),
        JOB_INDEX in labels and labels.get("batch.kubernetes.io/job-name"),
    )
    return hashed(next(filter(None, owner), factors))


def group_index(labels: Mapping[str, str]) -> str:
    return labels.get(f"{LWS}/group-index", "")
