"""Kubernetes does not pass a workload's annotations on to its pods, so ours are copied into its template."""

import re
from collections.abc import Iterator

from compilecache.api import names
from compilecache.keys.controllers import CONTROLLERS
from compilecache.support.objects import Object, cloned, dig, listed, made, mapped
from compilecache.support.text import decoded

_OURS = (names.CACHE, names.CONTAINER)
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NAMING_LABELS = [label for controller in CONTROLLERS for label in controller.name_labels.split()]


def workload_of(pod: Object, now: float) -> str:
    """Returns the name that users know a pod's workload by. It stays the same through a rollout."""
    metadata = mapped(pod, "metadata")
    labels = mapped(metadata, "labels")
    owner: Object = next((owner for owner in listed(metadata, "ownerReferences") if owner.get("controller")), {})
    given = [dig(metadata, "annotations", names.WARMS), *map(labels.get, _NAMING_LABELS), owner.get("name")]
    name = (
        next(filter(None, given), None) or metadata.get("name") or str(metadata.get("generateName") or "").rstrip("-")
    )
    if name == owner.get("name") and owner.get("kind") == "ReplicaSet":
        return str(name).removesuffix(f"-{labels.get('pod-template-hash') or labels.get('rollouts-pod-template-hash')}")
    # A CronJob adds the minute for which it was scheduled.
    scheduled = re.fullmatch(r"(.+)-(\d{8})", name) if owner.get("kind") == "Job" else None
    return scheduled[1] if scheduled and abs(60 * int(scheduled[2]) - now) < 30 * 86400 else str(name)


def template_path(workload: Object) -> tuple[str, ...]:
    return ("spec", "jobTemplate", "spec", "template") if workload.get("kind") == "CronJob" else ("spec", "template")


def pod_templates(value: object, path: str = "spec") -> Iterator[tuple[str, Object]]:
    """Yields the pod templates in a workload's spec with their paths, at any depth, so that any kind will do."""
    if isinstance(value, dict) and listed(value, "spec", "containers"):
        yield path, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pod_templates(item, f"{path}.{name}")


def with_annotated_template(workload: Object, old: Object | None = None) -> Object:
    """Returns the workload with our annotations copied into its template.

    What the user wrote in the template wins. An unrelated update changes nothing, or it would start a rollout.
    """
    wanted, before = _own_annotations(workload), _template_annotations(workload)
    if (workload.get("kind") == "Job" or not _concerns_us(workload, old)) if old else not wanted:
        return workload  # A live Job's template is immutable.
    earlier = _template_annotations(old or workload)
    ours = [
        name
        for name in before.get(names.COPIED, "").split(",")
        if before.get(name) in (earlier.get(name), wanted.get(name)) and not _applied_by_the_user(workload, name)
    ]
    theirs = {name: value for name, value in before.items() if name not in (*ours, names.COPIED)}
    added = {name: value for name, value in wanted.items() if name not in theirs and names.CACHE in wanted | theirs}
    after = theirs | added | ({names.COPIED: ",".join(added)} if added else {})
    if after == before:
        return workload
    workload = cloned(workload)
    made(workload, *template_path(workload), "metadata")["annotations"] = after
    return workload


def missed_its_template(workload: Object) -> bool:
    wanted = _template_annotations(with_annotated_template(workload)).get(names.CACHE)
    return wanted != _template_annotations(workload).get(names.CACHE) and not dig(workload, "status", "completionTime")


def _applied_by_the_user(workload: Object, name: str) -> bool:
    """Whether the user has put the annotation into the template.

    Moving it there from the owner leaves the template as it was, so only the records of `kubectl apply` tell.
    """
    path = (*template_path(workload), "metadata", "annotations", name)
    for record in listed(workload, "metadata", "managedFields"):
        if record.get("operation") == "Apply" and dig(record, "fieldsV1", *(f"f:{part}" for part in path)) is not None:
            return True
    applied = decoded(dig(workload, "metadata", "annotations", LAST_APPLIED) or "{}", Object)
    return bool(dig(applied, *path)) and not dig(applied, *path[:-1], names.COPIED)


def _concerns_us(workload: Object, old: Object) -> bool:
    if _own_annotations(workload) != _own_annotations(old):
        return True
    # `kubectl replace` and the like drop our copy, and would start a rollout unless it is put back.
    return names.COPIED in _template_annotations(old) and _template_annotations(workload) != _template_annotations(old)


def _own_annotations(workload: Object) -> Object:
    return {name: value for name in _OURS if (value := dig(workload, "metadata", "annotations", name))}


def _template_annotations(workload: Object) -> Object:
    return mapped(workload, *template_path(workload), "metadata", "annotations")
