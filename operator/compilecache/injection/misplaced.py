"""Warns of a label or an annotation of ours that stands where it does nothing."""

from collections.abc import Iterator
from difflib import get_close_matches

from compilecache.api import names
from compilecache.injection.namespaces import EVERY_POD, WITH_AN_ACCELERATOR
from compilecache.injection.workloads import LAST_APPLIED, pod_templates
from compilecache.support.objects import Object, mapped
from compilecache.support.text import decoded

_FOR_USERS = (names.CACHE, names.CONTAINER, names.GROUP_SIZE, names.ENABLED)
_OUR_OWN = (
    *(names.COPIED, names.NOT_INJECTED, names.REFUSAL, names.HELPER_FOR),
    *(names.WRITER, names.WARMS, names.RUN, names.FROM_DEFAULTS),
)
_PASSES_ANNOTATIONS_ON = ("serving.kserve.io", "serving.knative.dev")


def misplaced(found: Object) -> list[str]:
    """Takes an object of any kind, as admission has left it."""
    if found.get("kind") == "Namespace":
        return [*_unknown(found), *_on_a_namespace(found)]
    if found.get("kind") == "Pod":
        return [*_unknown(found), *_on_a_pod(found)]
    templates = dict(pod_templates(found.get("spec")))
    in_templates = [
        f"in {path}, {warning}" for path, pod in templates.items() for warning in (*_unknown(pod), *_on_a_pod(pod))
    ]
    return [*_unknown(found), *_on_an_owner(found, templates), *in_templates, *_empty_storage(found)]


def passes_annotations_on(owner: Object) -> bool:
    return str(owner.get("apiVersion")).partition("/")[0] in _PASSES_ANNOTATIONS_ON


def _marks(found: Object) -> tuple[Object, Object]:
    return mapped(found, "metadata", "labels"), mapped(found, "metadata", "annotations")


def _unknown(found: Object) -> Iterator[str]:
    labels, annotations = _marks(found)
    for name in labels | annotations:
        if name.startswith("compilecache.") and name not in (*_FOR_USERS, *_OUR_OWN):
            [nearest] = get_close_matches(name, _FOR_USERS, n=1, cutoff=0)
            yield f"{name} does nothing; the nearest name is {nearest}"


def _on_a_namespace(namespace: Object) -> Iterator[str]:
    labels, annotations = _marks(namespace)
    wanted = f'the label {names.ENABLED} with "{WITH_AN_ACCELERATOR}" or "{EVERY_POD}"'
    if labels.get(names.ENABLED, "false") not in (WITH_AN_ACCELERATOR, EVERY_POD, "false"):
        yield f"{labels[names.ENABLED]!r} does nothing; a Namespace takes {wanted}"
    for name in _FOR_USERS:
        if name in annotations:
            yield f"the annotation {name} does nothing; a Namespace takes {wanted}"
        if name in labels and name != names.ENABLED:
            yield f"the label {name} does nothing; a Namespace takes {wanted}"


def _on_a_pod(pod: Object) -> Iterator[str]:
    labels, annotations = _marks(pod)
    for name in _FOR_USERS:
        if name in labels and name not in annotations and names.HELPER_FOR not in annotations:
            yield f"the label {name} does nothing on a pod; make it an annotation"
    if annotations.get(names.ENABLED, "false") != "false":
        yield f'the annotation {names.ENABLED} only opts out, with "false"; {names.CACHE} opts a pod in'


def _on_an_owner(owner: Object, templates: dict[str, Object]) -> Iterator[str]:
    labels, annotations = _marks(owner)
    if passes_annotations_on(owner):
        annotations = {}
    place = " or ".join(f"{path}.metadata.annotations" for path in templates) or "the annotations of a pod"
    for name in _FOR_USERS:
        has_arrived = any(name in _marks(template)[1] for template in templates.values())
        if name in labels | annotations and not has_arrived:
            yield f"the {'label' if name in labels else 'annotation'} {name} does nothing here; it belongs in {place}"


def _empty_storage(found: Object) -> Iterator[str]:
    """A Helm value that is not set leaves such a field. `kubectl apply` drops it, and keeps it only in its note."""
    if found.get("kind") != names.KIND:
        return
    applied = decoded(_marks(found)[1].get(LAST_APPLIED, ""), Object)
    storage = mapped(applied, "spec", "storage") | mapped(found, "spec", "storage")
    places = {name: storage[name] for name in ("claimName", "claimTemplate", "bucket") if name in storage}
    if all(value is None for value in places.values()):
        yield from (f"spec.storage.{name} is empty, so the built-in store is used" for name in places)
