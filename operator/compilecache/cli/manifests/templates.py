"""The pods that a manifest would get."""

from collections.abc import Iterator

from compilecache.api import names
from compilecache.injection.copies import name_of, without_injection
from compilecache.injection.workloads import with_annotated_template
from compilecache.keys.key import Key
from compilecache.keys.rank import rank_factors
from compilecache.kube.resources import WORKLOADS
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, cloned, dig, listed, mapped

_ANNOTATIONS_FOR_PODS = {"InferenceService": "spec.predictor.annotations"}


def is_annotated(found: Object) -> bool:
    return bool(dig(found, "metadata", "annotations", names.CACHE))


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
    for role, template in _templates(spec, "spec"):
        metadata = {"generateName": f"{dig(owner, 'metadata', 'name')}-", **mapped(template, "metadata")}
        metadata |= {"namespace": namespace} if (namespace := dig(owner, "metadata", "namespace")) else {}
        yield role, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _templates(value: object, path: str) -> Iterator[tuple[str, Object]]:
    """Yields the pod templates at any depth, so that any controller's workloads will do."""
    if isinstance(value, dict) and listed(value, "spec", "containers"):
        yield path, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(item, f"{path}.{name}")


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
