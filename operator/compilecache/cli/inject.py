"""inject: the webhook's own code, on files."""

import json
from argparse import Namespace
from collections.abc import Iterator

import yaml

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli import diff
from compilecache.cli.manifests import ManifestError, read_objects
from compilecache.cli.output import say
from compilecache.injection import inject as injection
from compilecache.injection.claims import claim_problem
from compilecache.injection.containers import Installation
from compilecache.injection.copies import without_injection
from compilecache.injection.kinds import Claim, LimitRange, read
from compilecache.injection.workloads import KINDS, with_annotated_template
from compilecache.support.objects import Object, dig, listed, mapped


def inject(options: Namespace) -> int:
    try:
        files = [read_objects(path) for path in options.file]
        everything = [found for objects in files for found in objects]
        installation, workloads = Installation(options.image), []
        for objects in files:
            # Of two objects with one name the later one counts, and for --diff a workload's own file comes last.
            context = everything + objects if options.diff else everything
            for owner in objects:
                if pods := _injected_pods(owner, context, installation, options.diff):
                    workloads.append(diff.Workload(owner, pods))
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
    owner: Object, objects: list[Object], installation: Installation, to_compare: bool
) -> dict[str, Object]:
    """By the field that holds each pod's template."""
    pods = {}
    try:
        for role, template in _pods(owner):
            pod = diff.as_its_controller_makes_it(template, owner) if to_compare else template
            admission = injection.inject(pod, _surroundings(pod, objects), installation)
            pods[role] = admission.pod
            silent = [] if dig(pod, "metadata", "annotations", names.CACHE) else [f"it has no annotation {names.CACHE}"]
            for warning in admission.warnings + silent:
                say(f"{_title(owner)}: {warning}")
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # The API server would have refused it.
        raise ManifestError(f"{_title(owner)} is not valid: {type(error).__name__}: {error}") from None
    return pods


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


def _surroundings(pod: Object, objects: list[Object]) -> injection.Surroundings:
    def beside(kind: str, name: str | None = None) -> list[Object]:
        namespace = dig(pod, "metadata", "namespace")
        return [
            found
            for found in objects
            if found["kind"] == kind
            and name in (None, dig(found, "metadata", "name"))
            and (not namespace or dig(found, "metadata", "namespace") in (None, namespace))
        ]

    if not (caches := beside(names.KIND, injection.wanted_cache(pod) or "")):
        return injection.Surroundings(None)
    try:
        cache = CompileCache.parse(caches[-1])
    except ValueError as error:
        raise ManifestError(f"{_title(caches[-1])} is not valid: {error}") from None
    claims = beside("PersistentVolumeClaim", cache.claim_name)  # One that is not in the files is taken to be fine.
    problem = claim_problem(cache, read(claims[-1], Claim), binds_on_use=True, now=0) if claims else None
    return injection.Surroundings(cache, problem, [read(found, LimitRange) for found in beside("LimitRange")])


def _title(found: Object) -> str:
    return f"{found['kind']} {dig(found, 'metadata', 'name') or dig(found, 'metadata', 'generateName')}"
