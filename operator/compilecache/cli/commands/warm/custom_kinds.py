"""Warms another controller's workload by a renamed copy with one replica, which that controller runs."""

import json
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from compilecache.api import names
from compilecache.api.resource import cache_name
from compilecache.cli.commands.warm import plan
from compilecache.cli.commands.warm.outcome import CannotWarmError
from compilecache.cli.manifests.templates import is_annotated, missing_annotation
from compilecache.injection.copies import name_of
from compilecache.keys.container import variables
from compilecache.keys.controllers import JOBSET_NAME, LWS
from compilecache.kube.resources import Resource
from compilecache.support.objects import Object, append, cloned, dig, listed, made, mapped, without_nulls

_RUNS_ITS_OWN_NAME = re.compile(r"\$[({]?(INFERENCE_SERVICE_NAME|K_SERVICE|K_CONFIGURATION|ISVC_NAME|MODEL_NAME)\b")


class Role(Struct):
    """One pod template of the copy."""

    template: Object
    pods: int


class CopyPlan(Struct):
    resource: Resource
    body: Object
    name_label: str  # By which its controller marks its pods.
    cache: str
    pairs: list[tuple[Object, Object]]  # For each template that asks for a cache: the copy's pod, and the real one.
    size: int
    ends_by_itself: bool


def _leader_worker_set(spec: Object, name: str) -> list[Role]:
    spec["replicas"], group = 1, spec["leaderWorkerTemplate"]
    if group.get("volumeClaimTemplates"):
        raise CannotWarmError("a copy would leave its volumeClaimTemplates' claims behind")
    size = int(group.get("size") or 1)
    leader, worker = group.get("leaderTemplate"), group["workerTemplate"]
    if leader and not is_annotated(leader):
        raise CannotWarmError("its leader asks for no cache, so its workers' keys hold a revision that a copy lacks")
    spec["startupPolicy"] = "LeaderCreated"  # It will never be Ready.
    for template in filter(None, (leader, worker)):
        append(template["spec"], "readinessGates", plan.NEVER_READY)
    return [Role(leader, 1), Role(worker, size - 1)] if leader else [Role(worker, size)]


def _job_set(spec: Object, name: str) -> list[Role]:
    if spec.get("volumeClaimPolicies"):
        raise CannotWarmError("its claims are named after it, so a copy would have another key")
    for field in ("suspend", "failurePolicy", "ttlSecondsAfterFinished"):
        spec.pop(field, None)
    if dig(spec, "network", "subdomain"):
        spec["network"]["subdomain"] = name
    roles = []
    for job in spec["replicatedJobs"]:
        own = job["template"]["spec"]
        at_once = int(own.get("parallelism") or 1)
        if is_annotated(own["template"]) and int(own.get("completions") or at_once) > at_once:
            raise CannotWarmError(f"the pods of {job['name']} do not run at once, so that would be the whole Job")
        roles.append(Role(own["template"], int(job.get("replicas", 1)) * int(own.get("completions") or at_once)))
    return roles


def _inference_service(spec: Object, name: str) -> list[Role]:
    for part in ("transformer", "explainer"):
        spec.pop(part, None)
    predictor = spec["predictor"]
    if predictor.get("workerSpec"):
        raise CannotWarmError("its workers run on Ray, and so get no graphs")
    _refuse_if_its_name_counts(predictor)
    predictor |= {"minReplicas": 1, "maxReplicas": 1}
    predictor.pop("canaryTrafficPercent", None)
    metadata = {part: made(predictor, part) for part in ("labels", "annotations")}
    return [Role({"metadata": metadata, "spec": predictor}, 1)]


def _refuse_if_its_name_counts(predictor: Object) -> None:
    containers, text = [*listed(predictor, "containers"), mapped(predictor, "model")], json.dumps(predictor)
    own = {name for container in containers for name in variables(container)}
    for name in set(_RUNS_ITS_OWN_NAME.findall(text)) - own:
        raise CannotWarmError(f"it refers to its own name by {name}, so a copy would have another key")
    has_an_address = "STORAGE_URI" in own or re.search(r'"storage(Uris?)?":', text)
    if not has_an_address and ("containers" not in predictor or re.search(r"{{\s*\.Name\s*}}", text)):
        raise CannotWarmError("its model has no storageUri, so its name counts, and a copy would have another key")


class _Kind(Struct, frozen=True):
    plural: str
    name_label: str
    # Makes the copy's spec that of one replica with the given name, and returns its templates.
    cut_down: Callable[[Object, str], list[Role]]
    labels: dict[str, str] = {}
    has_pod_templates: bool = True
    pod_labels: dict[str, str] = {}  # Its controller adds these, and a Service may select by them.


_KINDS = {
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _Kind("leaderworkersets", f"{LWS}/name", _leader_worker_set),
    ("jobset.x-k8s.io", "JobSet"): _Kind("jobsets", JOBSET_NAME, _job_set),
    ("serving.kserve.io", "InferenceService"): _Kind(
        "inferenceservices",
        "serving.kserve.io/inferenceservice",
        _inference_service,
        labels={"networking.kserve.io/visibility": "cluster-local"},
        has_pod_templates=False,
        pod_labels={"component": "predictor"},
    ),
}


def is_custom(workload: Object) -> bool:
    return _group_and_kind(workload) in _KINDS


def wants_a_cache(workload: Object) -> bool:
    return is_custom(workload) and is_annotated({"metadata": mapped(workload, "spec", "predictor")})


def plan_a_copy(
    workload: Object, services: list[Object], selector: dict[str, str], labels: dict[str, str], suffix: str
) -> CopyPlan:
    """Raises CannotWarmError."""
    workload, kind = without_nulls(workload), _KINDS[_group_and_kind(workload)]
    real_name = name_of(workload).rstrip("-")
    name = f"{real_name[:20].rstrip('-.')}-{suffix}"
    spec = _replaced(workload["spec"], hosts_of(workload), rf"{name}\1.{name}")
    roles, real_roles = kind.cut_down(spec, name), kind.cut_down(cloned(workload["spec"]), name)
    annotations = {key: text for key, text in mapped(workload, "metadata", "annotations").items() if _is_kept(key)}
    own_labels = plan.labels_for_a_copy(workload)
    if not kind.has_pod_templates:  # Its controller passes these on to its pods.
        for part, given in (("labels", own_labels), ("annotations", annotations)):
            made(roles[0].template, "metadata", part).update(given | roles[0].template["metadata"][part])
    pairs, services = [], [_ignoring(service, kind.pod_labels) for service in services]
    for role, real in zip(roles, real_roles, strict=True):
        _make_harmless(role.template, real_name, services, selector, labels)
        if is_annotated(role.template) and role.pods and kind.has_pod_templates:
            pairs.append((plan.for_a_dry_run(role.template, name), plan.for_a_dry_run(real.template, real_name)))
    cached = [role for role in roles if is_annotated(role.template) and role.pods]
    if not cached:
        raise CannotWarmError(missing_annotation(workload, ""))
    if not kind.has_pod_templates:
        own_labels = {key: text for key, text in own_labels.items() if key in roles[0].template["metadata"]["labels"]}
    metadata = {"name": name, "labels": own_labels | kind.labels, "annotations": annotations}
    group, _, version = workload["apiVersion"].partition("/")
    return CopyPlan(
        Resource(group, kind.plural, version),
        {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "metadata": metadata, "spec": spec},
        kind.name_label,
        cache_name(cached[0].template["metadata"]["annotations"]) or "",
        pairs,
        size=sum(role.pods for role in cached),
        ends_by_itself=workload["kind"] == "JobSet",
    )


def _make_harmless(
    template: Object, real_name: str, services: list[Object], selector: dict[str, str], labels: dict[str, str]
) -> None:
    """Keeps traffic and the real pods' devices from a template's pods, and marks them as a warm-up's."""
    plan.refuse_a_shared_device(template["spec"])
    plan.place(template["spec"], selector)
    made(template, "metadata", "annotations")[names.WARMS] = real_name
    plan.remove_selector_labels(template, {}, services, plan.labels_read_by(template), labels, "")


def _ignoring(service: Object, labels: dict[str, str]) -> Object:
    """Returns the Service without the parts of its selector that these labels meet."""
    rest = dict(mapped(service, "spec", "selector").items() - labels.items())
    return service | {"spec": mapped(service, "spec") | {"selector": rest}}


def hosts_of(workload: Object) -> re.Pattern[str]:
    """Matches its pods' host names. A copy that used them would join the real pods."""
    name = name_of(workload).rstrip("-")
    subdomain = dig(workload, "spec", "network", "subdomain") or name
    return re.compile(rf"(?<![\w-]){re.escape(name)}(-[^\s.]{{1,63}})\.{re.escape(subdomain)}(?![\w-])")


def _replaced(value: Any, pattern: re.Pattern[str], replacement: str) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(item, pattern, replacement) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, pattern, replacement) for item in value]
    return pattern.sub(replacement, value) if isinstance(value, str) else value


def _is_kept(annotation: str) -> bool:
    """Not those by which Helm, Argo CD and kubectl know the real one."""
    return not re.match(r"(meta\.)?helm\.sh/|argocd\.argoproj\.io/|kubectl\.kubernetes\.io/", annotation)


def _group_and_kind(workload: Object) -> tuple[str, str]:
    return str(workload["apiVersion"]).partition("/")[0], workload["kind"]
