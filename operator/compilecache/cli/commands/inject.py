"""The inject command, which runs the webhook's own code on files."""

import json
from argparse import Namespace
from typing import TypeVar

import yaml

from compilecache.api import names
from compilecache.api.fields import ApiStruct
from compilecache.api.resource import CompileCache, has_opted_out
from compilecache.api.status import Reason
from compilecache.cli.manifests import diff
from compilecache.cli.manifests.reading import Manifest, of_kind, read_manifests
from compilecache.cli.manifests.templates import (
    as_its_controller_makes_it,
    in_its_namespace,
    is_annotated,
    namespace_label_in,
    pods_of,
)
from compilecache.cli.output import say
from compilecache.injection import inject as injection
from compilecache.injection.claims import claim_problem
from compilecache.injection.containers import Installation
from compilecache.injection.misplaced import misplaced, passes_annotations_on
from compilecache.injection.workloads import with_annotated_template
from compilecache.kube.kinds import Claim, LimitRange, Volume
from compilecache.kube.resources import WORKLOADS
from compilecache.support.objects import Object, dig, mapped
from compilecache.support.values import InputError

T = TypeVar("T", bound=ApiStruct)


def inject(options: Namespace) -> int:
    files = [read_manifests(path) for path in options.file]
    everything = [found for objects in files for found in objects]
    installation, workloads = Installation(options.image), []
    for objects in files:
        # Of two objects with one name the later one counts, and for --diff a workload's own file comes last.
        context = everything + objects if options.diff else everything
        for owner in objects:
            if pods := _injected_pods(owner, context, installation, options.diff):
                workloads.append(diff.Workload(owner, pods))
    if not workloads:
        raise InputError("the input holds no pod and no workload")
    if options.diff:
        return diff.compare(workloads, files, options.json)
    items = [pod for workload in workloads for pod in workload.pods.values()]
    if options.json:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
    else:
        print(yaml.safe_dump_all(json.loads(json.dumps(items)), sort_keys=False, width=1000), end="")
    return 0


def _injected_pods(
    owner: Manifest, objects: list[Manifest], installation: Installation, to_compare: bool
) -> dict[str, Object]:
    """Returns a workload's pods as they would be injected, by the field that holds each one's template."""
    pods = {}
    with owner.must_be_valid():
        label = namespace_label_in(objects, dig(owner.body, "metadata", "namespace")) or ""
        body = with_annotated_template(owner.body) if owner.body["kind"] in WORKLOADS else owner.body
        for warning in misplaced(body):
            say(f"{owner.title}: {warning}")
        for role, template in pods_of(in_its_namespace(body, label)):
            pod = as_its_controller_makes_it(template, owner.body) if to_compare else template
            admission = injection.inject(pod, _context_of(pod, objects), installation)
            pods[role] = admission.pod
            for warning in admission.warnings + ([] if is_annotated(pod) else [_why_it_asks_for_none(pod)]):
                say(f"{owner.title}: {warning}")
            if admission.declined and admission.declined.reason == Reason.CACHE_NOT_FOUND:
                say("this command reads no cluster: give it the CompileCache too, as from `kubectl get cc -o yaml`")
    if not pods and is_annotated(body) and passes_annotations_on(body):
        say(f"{owner.title}: it has no pod template to show; give one of its pods")
    return pods


def _why_it_asks_for_none(pod: Object) -> str:
    is_by_choice = has_opted_out(mapped(pod, "metadata", "annotations"))
    return "it has opted out" if is_by_choice else f"it has no annotation {names.CACHE}"


def _context_of(pod: Object, objects: list[Manifest]) -> injection.AdmissionContext:
    def beside(kind: type[T], called: str, name: str | None = None) -> list[T]:
        return [found.parse(kind) for found in of_kind(objects, called, dig(pod, "metadata", "namespace"), name)]

    if not (caches := beside(CompileCache, names.KIND, injection.wanted_cache(pod) or "")):
        return injection.AdmissionContext(None)
    cache, limit_ranges = caches[-1], beside(LimitRange, "LimitRange")
    # A claim that is not in the input is taken to be fine.
    if not (claims := beside(Claim, "PersistentVolumeClaim", cache.claim_name)):
        return injection.AdmissionContext(cache, None, limit_ranges)
    problem = claim_problem(cache, claims[-1], binds_on_use=True, now=0)
    volumes = beside(Volume, "PersistentVolume", claims[-1].spec.volume_name)
    return injection.AdmissionContext(cache, problem, limit_ranges, volume=volumes[-1] if volumes else None)
