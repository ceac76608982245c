"""The pods that a manifest would get."""

from collections.abc import Iterator

from compilecache.api import names
from compilecache.api.resource import has_opted_out
from compilecache.cli.manifests.reading import Manifest, of_kind
from compilecache.injection.copies import name_of, without_injection
from compilecache.injection.namespaces import is_opted_in_by, label_of, under_its_namespace
from compilecache.injection.workloads import pod_templates, with_annotated_template
from compilecache.keys.key import Key
from compilecache.keys.rank import rank_factors
from compilecache.kube.resources import WORKLOADS
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, cloned, dig, listed, made, mapped

_ANNOTATIONS_FOR_PODS = {"InferenceService": "spec.predictor.annotations"}


def is_annotated(found: Object) -> bool:
    annotations = mapped(found, "metadata", "annotations")
    return bool(annotations.get(names.CACHE)) and not has_opted_out(annotations)


def missing_annotation(owner: Object, template_path: str) -> str:
    """Says where the annotation belongs. We copy it into the template only for Kubernetes' own kinds."""
    if not is_annotated(owner):
        return f"it has no annotation {names.CACHE}"
    if template_path:
        return f"the annotation {names.CACHE} belongs in {template_path}.metadata.annotations"
    place = _ANNOTATIONS_FOR_PODS.get(owner["kind"], "the annotations of the pods that it makes")
    return f"the annotation {names.CACHE} belongs in {place}; it has no pod template to show"


def pods_of(owner: Object) -> Iterator[tuple[str, Object]]:
    if owner["kind"] == "Pod":
        yield "", without_injection(owner)
        return
    spec = mapped(with_annotated_template(owner) if owner["kind"] in WORKLOADS else owner, "spec")
    for role, template in pod_templates(spec):
        metadata = {"generateName": f"{dig(owner, 'metadata', 'name')}-", **mapped(template, "metadata")}
        metadata |= {"namespace": namespace} if (namespace := dig(owner, "metadata", "namespace")) else {}
        yield role, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def in_its_namespace(owner: Object, label: str) -> Object:
    """Returns the workload with the annotation on each template whose pods would get it from that label."""
    if not label:
        return owner
    owner = cloned(with_annotated_template(owner) if owner["kind"] in WORKLOADS else owner)
    templates = [owner] if owner["kind"] == "Pod" else [template for _, template in pod_templates(owner.get("spec"))]
    for template in templates:
        template.update(under_its_namespace(label, template))
    if owner["kind"] == "InferenceService" and (predictor := mapped(owner, "spec", "predictor")):
        containers = [*listed(predictor, "containers"), mapped(predictor, "model")]
        annotations = mapped(owner, "metadata", "annotations") | mapped(predictor, "annotations")
        if is_opted_in_by(label, {"metadata": {"annotations": annotations}, "spec": {"containers": containers}}):
            made(predictor, "annotations")[names.CACHE] = names.DEFAULT_CACHE
    return owner


def namespace_label_in(manifests: list[Manifest], namespace: str | None) -> str | None:
    """Returns our label of that Namespace, or None if the manifests lack it. Without a name, their only one counts."""
    found = of_kind(manifests, "Namespace", None, namespace or None)
    return label_of(found[-1].body) if found and (namespace or len(found) == 1) else None


def as_its_controller_makes_it(template: Object, owner: Object) -> Object:
    """Adds those parts of a key that come from the rest of a workload."""
    pod = cloned(template)
    for claim in listed(owner, "spec", "volumeClaimTemplates"):
        source = {"claimName": f"{claim['metadata']['name']}-{name_of(owner)}"}
        others = [volume for volume in listed(pod, "spec", "volumes") if volume["name"] != claim["metadata"]["name"]]
        pod["spec"]["volumes"] = [*others, {"name": claim["metadata"]["name"], "persistentVolumeClaim": source}]
    return pod


def key_of_spec(pod: Object, config: PodConfig) -> Key:
    """Returns an injected pod's key, without the factors that its node will add."""
    return Key(config.factors | rank_factors(mapped(pod, "metadata", "labels"), config))
