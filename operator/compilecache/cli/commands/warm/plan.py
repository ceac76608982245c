"""From a workload's manifest to the Job that warms it. Nothing here reaches a cluster."""

import json
import re

from msgspec import Struct

from compilecache.api import names
from compilecache.cli.commands.warm.outcome import CannotWarmError
from compilecache.cli.manifests.templates import as_its_controller_makes_it, is_annotated, missing_annotation, pods_of
from compilecache.injection.copies import name_of
from compilecache.keys.container import accelerators, variables
from compilecache.keys.controllers import JOB_INDEX, POD_INDEX
from compilecache.keys.rank import labels_with_a_rank
from compilecache.support.objects import Object, append, cloned, dig, listed, made, mapped, without_nulls

_JOBS = ("Job", "CronJob")
# Their controllers add nothing to a pod that counts in its key.
_KINDS = {
    "v1": ("Pod",),
    "apps": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "batch": _JOBS,
    "argoproj.io": ("Rollout",),
}
NEVER_READY = {"conditionType": f"{names.GROUP}/never-ready"}
_OF_ITS_TOOLS = ("app.kubernetes.io/instance", "app.kubernetes.io/managed-by")  # Argo CD would prune our Job.
_OF_A_LIVE_JOB = re.compile(r"(batch\.kubernetes\.io/)?(job-name|controller-uid)")


class WarmUpPlan(Struct):
    job: Object
    real_pod: Object  # As the workload's controller would make it.
    pod: Object  # As the Job would make it.
    size: int
    ends_by_itself: bool
    peers: Object | None = None  # A Service to make, through which the pods of a group find each other.


def wants_a_cache(workload: Object) -> bool:
    return is_annotated(workload) or any(is_annotated(pod) for _, pod in pods_of(workload))


def template_of(workload: Object) -> Object:
    """Returns the workload's pod template. Raises CannotWarmError."""
    kind, pods = workload["kind"], [pod for _, pod in pods_of(workload)]
    if kind not in _KINDS.get(group := str(workload["apiVersion"]).partition("/")[0], ()):
        why = "its controller adds to its pods what counts in their keys, and joins them by its name"
        raise CannotWarmError(
            f"a {kind} of {group} cannot be warmed, since {why}. Run it once elsewhere, and `sync` its cache"
        )
    if not (pods and is_annotated(pods[0])):
        raise CannotWarmError(missing_annotation(workload, "spec.template"))
    template: Object = without_nulls(pods[0])
    return template


def plan(
    workload: Object, services: list[Object], selector: dict[str, str], labels: dict[str, str], rank_label: str
) -> WarmUpPlan:
    """Plans a warm-up. `services` are the namespace's, and then the manifests'. Raises CannotWarmError."""
    template, name = template_of(workload), name_of(workload).rstrip("-")
    refuse_a_shared_device(template["spec"])
    own = mapped(workload, "spec", "jobTemplate", "spec") or mapped(workload, "spec")
    is_indexed = workload["kind"] in _JOBS and own.get("completionMode") == "Indexed"
    size = int(own.get("completions") or 1) if is_indexed else 1
    if size > (own.get("parallelism") or 1):
        raise CannotWarmError(
            f"its {size} indexes have a key each and do not run at once, so that would be the whole Job"
        )
    pod = {"metadata": _metadata(template, name), "spec": _spec(template, workload, selector)}
    job_spec = {"completionMode": "Indexed", "completions": size, "parallelism": size} if is_indexed else {}
    job: Object = {
        "metadata": {"generateName": f"{name[:40].rstrip('-.')}-warm-", "labels": labels_for_a_copy(workload)},
        "spec": job_spec | {"template": pod},
    }
    peers = _peers(workload, pod, services) if size > 1 else None
    if peers:
        # The name is part of its pods' addresses.
        job["metadata"] = {"name": name, "labels": job["metadata"]["labels"]}
    else:
        pod["spec"].pop("subdomain", None)
    kept = {rank_label, *labels_read_by(pod)}
    others = [service for service in services if not peers or name_of(service) != name_of(peers)]
    remove_selector_labels(
        pod, workload, others, kept | mapped(peers, "spec", "selector").keys(), labels, name if peers else ""
    )
    index = {JOB_INDEX: "0"} if is_indexed else {}
    return WarmUpPlan(
        job,
        _next_replica(template, workload)
        if workload["kind"] == "StatefulSet"
        else for_a_dry_run(template, name, index),
        for_a_dry_run(pod, name, index),
        size,
        ends_by_itself=workload["kind"] in _JOBS or template["spec"].get("restartPolicy") in ("Never", "OnFailure"),
        peers=peers if peers and not dig(peers, "metadata", "uid") else None,
    )


def refuse_a_shared_device(spec: Object) -> None:
    """A second model on the GPU of a serving pod could take the memory that this one needs."""
    for claim in listed(spec, "resourceClaims"):
        if name := claim.get("resourceClaimName"):
            raise CannotWarmError(
                f"it would share the device of the ResourceClaim {name} with the real pods; use a claim template"
            )
    for container in listed(spec, "containers"):
        devices = variables(container).get("NVIDIA_VISIBLE_DEVICES", "")
        if devices not in ("", "none", "void") and not accelerators(container):
            raise CannotWarmError(
                "it takes a GPU by NVIDIA_VISIBLE_DEVICES, which the real pods may be using; ask for one in resources"
            )


def labels_for_a_copy(workload: Object) -> Object:
    own = mapped(workload, "metadata", "labels")
    return _without_a_jobs({key: value for key, value in own.items() if key not in _OF_ITS_TOOLS})


def labels_read_by(pod: Object) -> set[str]:
    return set(re.findall(r"metadata\.labels\['(.+?)'\]", json.dumps(pod["spec"])))


def place(spec: Object, selector: dict[str, str]) -> None:
    """Puts a pod on the selected nodes, and takes none of their ports. No readiness gate holds that traffic back."""
    for container in listed(spec, "containers") + listed(spec, "initContainers") if not spec.get("hostNetwork") else ():
        for port in listed(container, "ports"):
            port.pop("hostPort", None)
    if selector:
        made(spec, "nodeSelector").update(selector)


def _metadata(template: Object, name: str) -> Object:
    annotations = {key: value for key, value in template["metadata"]["annotations"].items() if key != names.COPIED}
    return {
        "labels": _without_a_jobs(mapped(template, "metadata", "labels")),
        "annotations": annotations | {names.WARMS: name},
    }


def _without_a_jobs(labels: Object) -> Object:
    return {key: value for key, value in labels.items() if not _OF_A_LIVE_JOB.fullmatch(key)}


def _spec(template: Object, workload: Object, selector: dict[str, str]) -> Object:
    spec: Object = cloned(template["spec"]) | {"restartPolicy": "Never"}
    append(spec, "readinessGates", NEVER_READY)
    place(spec, selector)
    for claim in listed(workload, "spec", "volumeClaimTemplates"):
        name = claim["metadata"]["name"]
        fresh = {"metadata": {"annotations": {names.WARMS: f"{name}-{name_of(workload)}"}}, "spec": claim["spec"]}
        spec["volumes"] = [volume for volume in listed(spec, "volumes") if volume["name"] != name]
        spec["volumes"].append({"name": name, "ephemeral": {"volumeClaimTemplate": fresh}})
    return spec


def _peers(workload: Object, pod: Object, services: list[Object]) -> Object | None:
    """Returns the headless Service through which a group's pods find each other, if they use one."""
    if not (subdomain := pod["spec"].get("subdomain")):
        return None
    if workload["kind"] != "Job" or not dig(workload, "metadata", "name"):
        raise CannotWarmError("its pods find each other by a name that is not known yet")
    if not (found := next((service for service in services if name_of(service) == subdomain), None)):
        raise CannotWarmError(f"its pods find each other through the Service {subdomain}, which is nowhere to be found")
    if dig(found, "spec", "clusterIP") != "None":
        raise CannotWarmError(
            f"its pods need the Service {subdomain}, which is not headless and would send them traffic"
        )
    if dig(found, "spec", "publishNotReadyAddresses"):
        return found
    pod["spec"]["readinessGates"].remove(NEVER_READY)  # Pods that are never Ready would get no addresses.
    return found


def remove_selector_labels(
    pod: Object, workload: Object, services: list[Object], kept: set[str], given: dict[str, str], job_name: str
) -> None:
    """Takes away the labels by which others know the real pods. One that the pod itself reads stays."""

    def selects(selector: Object, labels: Object) -> bool:
        added = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), job_name)  # By the Job's controller.
        any_rank = {key: selector[key] for key in labels_with_a_rank(selector, ())}
        return bool(selector) and selector.items() <= (labels | added | any_rank).items()

    labels, selectors = made(pod, "metadata", "labels"), [mapped(service, "spec", "selector") for service in services]
    used = {key for selector in selectors if selects(selector, labels | given) for key in selector}
    used |= mapped(workload, "spec", "selector", "matchLabels").keys()
    used |= {rule["key"] for rule in listed(workload, "spec", "selector", "matchExpressions")}
    for key in used - kept:
        labels.pop(key, None)
    labels.update(given)
    is_gated = NEVER_READY in listed(pod, "spec", "readinessGates")
    for service, selector in zip(services, selectors, strict=True):
        if selects(selector, labels) and (dig(service, "spec", "publishNotReadyAddresses") or not is_gated):
            raise CannotWarmError(f"the Service {name_of(service)} would send it traffic, by labels that it needs")


def _next_replica(template: Object, stateful_set: Object) -> Object:
    """Returns a StatefulSet's next pod, with claims named after it.

    No live pod has its ordinal, or the dry run would fail.
    """
    name = f"{name_of(stateful_set)}-99999"
    pod = as_its_controller_makes_it(template, stateful_set | {"metadata": {"name": name}})
    pod = for_a_dry_run(pod, name, {POD_INDEX: "0"})
    pod["metadata"]["name"] = name
    return pod


def for_a_dry_run(template: Object, name: str, more_labels: dict[str, str] | None = None) -> Object:
    labels, annotations = (mapped(template, "metadata", part) for part in ("labels", "annotations"))
    metadata = {"generateName": f"{name[:40]}-", "labels": labels | (more_labels or {}), "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
