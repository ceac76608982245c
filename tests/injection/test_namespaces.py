"""The namespace's label, and the warnings for marks that do nothing."""

import pytest

from compilecache.api.names import CACHE, CONTAINER, ENABLED, GROUP_SIZE, HELPER_FOR, RUN
from compilecache.injection.inject import wanted_cache
from compilecache.injection.misplaced import misplaced
from compilecache.injection.namespaces import under_its_namespace
from compilecache.injection.workloads import with_annotated_template

GPU = {"limits": {"nvidia.com/gpu": 1}}


def pod(resources=None, **metadata):
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "model", "resources": resources}]}}


def owner(kind="Deployment", template=None, group="apps", **metadata):
    spec = {"template": template or pod()}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def namespace(**metadata):
    return {"kind": "Namespace", "metadata": metadata}


def cache(**storage):
    return {"kind": "CompileCache", "metadata": {}, "spec": {"storage": storage}}


@pytest.mark.parametrize(
    ("label", "asking", "wanted"),
    [
        ("true", pod(GPU), "default"),
        ("true", pod({"claims": [{"name": "gpu"}]}), "default"),
        ("true", pod({"limits": {"rdma/hca": 1, "nvidia.com/gpu": 0}}), None),
        ("all", pod(), "default"),
        ("false", pod(GPU), None),
        ("all", pod(annotations={CACHE: "own"}), "own"),
        ("all", pod(annotations={ENABLED: "false"}), None),
        ("", pod(annotations={ENABLED: "false", CACHE: "own"}), None),
        ("all", pod(annotations={"kubernetes.io/config.mirror": "1"}), None),
    ],
)
def test_which_cache_a_pod_gets(label, asking, wanted):
    assert wanted_cache(under_its_namespace(label, asking)) == wanted


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (namespace(annotations={ENABLED: "true"}), "takes the label"),
        (namespace(labels={ENABLED: "yes"}), "'yes' does nothing"),
        (namespace(labels={CACHE: "llama"}), "takes the label"),
        (pod(labels={CACHE: "llama"}), "make it an annotation"),
        (pod(labels={ENABLED: "false"}), "make it an annotation"),
        (pod(annotations={ENABLED: "true"}), "only opts out"),
        (pod(annotations={"compilecache.io/cache": "llama"}), f"the nearest name is {CACHE}"),
        (owner(labels={CACHE: "llama"}), "belongs in spec.template.metadata.annotations"),
        (owner(annotations={ENABLED: "false"}), "belongs in spec.template"),
        (owner(annotations={GROUP_SIZE: "2"}), "belongs in spec.template"),
        (owner(template=pod(labels={CACHE: "llama"})), "in spec.template, the label"),
        (owner("RayCluster", group="ray.io", annotations={CACHE: "llama"}), "belongs in spec.template"),
        ({"kind": "Service", "metadata": {"annotations": {CACHE: "llama"}}}, "the annotations of a pod"),
        (cache(claimName=None), "claimName is empty, so the built-in store"),
    ],
)
def test_a_mark_that_does_nothing_gets_one_warning(found, words):
    [warning] = misplaced(found)
    assert words in warning


@pytest.mark.parametrize(
    "found",
    [
        namespace(labels={ENABLED: "all"}),
        pod(labels={CACHE: "llama"}, annotations={CACHE: "llama", CONTAINER: "model"}),
        with_annotated_template(owner(annotations={CACHE: "llama", CONTAINER: "model"})),
        owner("Job", pod(labels={CACHE: "helper-1"}, annotations={HELPER_FOR: "llama"}), labels={RUN: "1"}),
        owner("InferenceService", group="serving.kserve.io", annotations={CACHE: "llama"}),
        cache(claimName=None, bucket={"url": "s3://caches"}),
    ],
)
def test_marks_in_their_places_get_none(found):
    assert misplaced(found) == []
