"""Which pods belong to one job. They start together, fail together, and so go cold together."""

from collections.abc import Mapping

from compilecache.keys.controllers import CONTROLLERS, JOB_INDEX, LWS
from compilecache.keys.key import hashed


def scope_of(labels: Mapping[str, str], factors: Mapping[str, str]) -> str:
    """Returns an id that a pod shares with its replacements and its group. It uses no label that a webhook adds."""
    for names in (controller.group_labels.split() for controller in CONTROLLERS):
        if names and names[0] in labels:
            return hashed([labels.get(name) for name in names])
    return hashed((JOB_INDEX in labels and labels.get("batch.kubernetes.io/job-name")) or factors)


def group_index(labels: Mapping[str, str]) -> str:
    return labels.get(f"{LWS}/group-index", "")
