"""inject: the webhook's own code, on files."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import TypeVar

import yaml

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli import diff
from compilecache.cli.manifests import Manifest, ManifestError, read_manifests
from compilecache.cli.output import say
from compilecache.injection import inject as injection
from compilecache.injection.claims import claim_problem
from compilecache.injection.containers import Installation
from compilecache.injection.copies import without_injection
from compilecache.injection.kinds import Claim, LimitRange, Volume, read
from compilecache.injection.workloads import KINDS, with_annotated_template
from compilecache.support.objects import Object, dig, listed, mapped

T = TypeVar("T")

_ANNOTATIONS_FOR_PODS = {"InferenceService": "spec.predictor.annotations"}


def inject(options: Namespace) -> int:
    try:
        files = [read_manifests(path) for path in options.file]
        everything = [found for objects in files for found in objects]
        installation, workloads = Installation(options.image), []
        for objects in files:
            # Of two objects with one name the later one counts, and for --diff a workload's own file comes last.
            context = everything + objects if options.diff else everything
            for owner in objects:
                if pods := _injected_pods(owner, context, installation, options.diff):
                    workloads.append(diff.Workload(owner.body, pods))
        if not workloads:
            raise ManifestError("the input holds no pod and no workload")
    except ManifestError as error:
        say(str(error))
        return 1
    if options.diff:
        return diff.compare(workloads, options.json)
    items = [pod for workload in workloads for pod in workload.pods.values()]
    if options.json:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
    else:
        print(yaml.safe_dump_all(json.loads(json.dumps(items)), sort_keys=False, width=1000), end="")
    return 0


def _injected_pods(
    owner: Manifest, objects: list[Manifest], installation: Installation, to_compare: bool
) -> dict[str, Object]:
    """By the field that holds each pod's template."""
    pods = {}
    try:
        for role, template in _pods(owner.body):
            pod = diff.as_its_controller_makes_it(template, owner.body) if to_compare else template
            admission = injection.inject(pod, _surroundings(pod, objects), installation)
            pods[role] = admission.pod
            for warning in admission.warnings + ([] if _is_annotated(pod) else [_lack(owner.body, role)]):
                say(f"{owner.title}: {warning}")
    except ValueError as error:
        raise owner.invalid(error) from None
    except (AttributeError, LookupError, TypeError) as error:  # The API server would have refused it.
        raise owner.invalid(f"{type(error).__name__}: {error}") from None
    if not pods and _is_annotated(owner.body):
        say(f"{owner.title}: {_lack(owner.body, '')}")
    return pods


def _is_annotated(found: Object) -> bool:
    return bool(dig(found, "metadata", "annotations", names.CACHE))


def _lack(owner: Object, template_path: str) -> str:
    """Only for the kinds that Kubernetes itself has do we copy the annotation into the template."""
    if not _is_annotated(owner):
        return f"it has no annotation {names.CACHE}"
    if template_path:
        return f"the annotation {names.CACHE} belongs in {template_path}.metadata.annotations"
    place = _ANNOTATIONS_FOR_PODS.get(owner["kind"], "the annotations of the pods that it makes")
    return f"the annotation {names.CACHE} belongs in {place}; it has no pod template to show"


def _pods(owner: Object) -> Iterator[tuple[str, Object]]:
    if owner["kind"] == "Pod":
        yield "", without_injection(owner)
        return
    spec = mapped(with_annotated_template(owner) if owner["kind"] in KINDS else owner, "spec")
    for role, template in _templates(spec, "spec"):
        metadata = {"generateName": f"{dig(owner, 'metadata', 'name')}-", **mapped(template, "metadata")}
        metadata |= {"namespace": namespace} if (namespace := dig(owner, "metadata", "namespace")) else {}
        yield role, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _templates(value: object, path: str) -> Iterator[tuple[str, Object]]:
    """Wherever they are, so that any controller's workloads will do."""
    if isinstance(value, dict) and listed(value, "spec", "containers"):
        yield path, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(item, f"{path}.{name}")


def _surroundings(pod: Object, objects: list[Manifest]) -> injection.Surroundings:
    def beside(kind: type[T], called: str, name: str | None = None) -> list[T]:
        namespace = dig(pod, "metadata", "namespace")
        return [
            _typed(found, kind)
            for found in objects
            if found.body["kind"] == called
            and name in (None, dig(found.body, "metadata", "name"))
            and (not namespace or dig(found.body, "metadata", "namespace") in (None, namespace))
        ]

    if not (caches := beside(CompileCache, names.KIND, injection.wanted_cache(pod) or "")):
        return injection.Surroundings(None)
    cache, limit_ranges = caches[-1], beside(LimitRange, "LimitRange")
    if not (claims := beside(Claim, "PersistentVolumeClaim", cache.claim_name)):  # Then it is taken to be fine.
        return injection.Surroundings(cache, None, limit_ranges)
    problem = claim_problem(cache, claims[-1], binds_on_use=True, now=0)
    volumes = beside(Volume, "PersistentVolume", claims[-1].spec.volume_name)
    return injection.Surroundings(cache, problem, limit_ranges, volume=volumes[-1] if volumes else None)


def _typed(found: Manifest, kind: type[T]) -> T:
    try:
        return read(found.body, kind)
    except ValueError as error:
        raise found.invalid(error) from None
