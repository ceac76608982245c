"""inject: the webhook's own code, on files."""

import json
from argparse import Namespace
from collections.abc import Iterator

import yaml

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cache.key import Key, spoken
from compilecache.cache.rank import rank_factors
from compilecache.cli.manifests import ManifestError, read_objects
from compilecache.cli.output import say
from compilecache.injection import inject as injection
from compilecache.injection.claims import claim_problem
from compilecache.injection.containers import Installation, config_of
from compilecache.injection.copies import name_of, without_injection
from compilecache.injection.kinds import Claim, LimitRange, read
from compilecache.injection.workloads import KINDS, with_annotated_template
from compilecache.support.objects import Object, dig, listed, mapped
from compilecache.support.text import printable

_LONGEST_LINE = 10_000


def inject(options: Namespace) -> int:
    try:
        objects = [found for path in options.file for found in read_objects(path)]
        pods = [pod for found in objects for pod in _injected_pods(found, objects, Installation(options.image))]
        if not pods:
            raise ManifestError("the input holds no pod and no workload")
    except ManifestError as error:
        say(str(error))
        return 1
    if options.diff:
        return _compare(pods, options.json)
    if options.json:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}, indent=2))
    else:
        print(yaml.safe_dump_all(json.loads(json.dumps(pods)), sort_keys=False, width=1000), end="")
    return 0


def _compare(pods: list[Object], as_json: bool) -> int:
    """Compares each injected pod's key with the first one's."""
    keys = [(name_of(pod).removesuffix("-"), key) for pod in pods if (key := _key_of(pod))]
    if len(keys) < 2:
        say(f"--diff needs two workloads that get a cache, and the input holds {len(keys)}")
        return 1
    (first_name, first), *others = keys
    if as_json:
        rows = [{"name": name, "comparedWith": first_name, "differs": key.differences(first)} for name, key in others]
        print(json.dumps(rows, indent=2))
        return 0
    for name, key in others:
        words = "; ".join(map(spoken, key.differences(first)))
        verdict = f"differs from {first_name} in: {words}" if words else f"has the same key as {first_name}"
        print(printable(f"{name} {verdict}", _LONGEST_LINE))
    return 0


def _key_of(pod: Object) -> Key | None:
    config = config_of(pod)
    return Key(config.factors | rank_factors(pod["metadata"]["labels"], config)) if config else None


def _injected_pods(owner: Object, objects: list[Object], installation: Installation) -> list[Object]:
    pods = []
    try:
        for pod in _pods(owner):
            admission = injection.inject(pod, _surroundings(pod, objects), installation)
            pods.append(admission.pod)
            silent = [] if dig(pod, "metadata", "annotations", names.CACHE) else [f"it has no annotation {names.CACHE}"]
            for warning in admission.warnings + silent:
                say(f"{_title(owner)}: {warning}")
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # The API server would have refused it.
        raise ManifestError(f"{_title(owner)} is not valid: {type(error).__name__}: {error}") from None
    return pods


def _pods(owner: Object) -> Iterator[Object]:
    if owner["kind"] == "Pod":
        yield without_injection(owner)
        return
    for template in _templates(mapped(with_annotated_template(owner) if owner["kind"] in KINDS else owner, "spec")):
        metadata = {"generateName": f"{dig(owner, 'metadata', 'name')}-", **mapped(template, "metadata")}
        metadata |= {"namespace": namespace} if (namespace := dig(owner, "metadata", "namespace")) else {}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _templates(value: object) -> Iterator[Object]:
    """Wherever they are, so that any controller's workloads will do."""
    if isinstance(value, dict) and listed(value, "spec", "containers"):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _templates(item)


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
