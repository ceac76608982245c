"""Admission runs on the loop that serves everyone, so its work grows no faster than the pod."""

import cProfile
import pstats

import pytest

from compilecache.injection.copies import without_injection
from tests.injection.admission import admit, annotated

CACHE = {"cache": {"storage": {"bucket": {"url": "s3://caches"}}}}


def pod_with(spec=(), **model):
    return annotated({"spec": {"containers": [{"name": "model", "image": "m", **model}], **dict(spec)}})


def named(count, **fields):
    return [{"name": f"n{number}", **fields} for number in range(count)]


def mounted(count, source, **fields):
    mounts = [mount | {"mountPath": f"/{mount['name']}"} | fields for mount in named(count)]
    return pod_with({"volumes": named(count, **source)}, volumeMounts=mounts, env=named(count, value="x"))


def one_volume_of_many_config_maps(count):
    sources = [{"configMap": each} for each in named(count)] + [{"secret": {"name": "s"}}]
    mounts = [{"name": "v", "mountPath": f"/{number}"} for number in range(count)]
    return pod_with({"volumes": [{"name": "v", "projected": {"sources": sources}}]}, volumeMounts=mounts)


SHAPES = {
    "lines": lambda count: pod_with(command=["sh", "-c", "echo a step\n" * count]),
    "flags": lambda count: pod_with(args=[f"--flag{number}" for number in range(count)]),
    "shells": lambda count: pod_with(args=["-/sh"] * count),
    "variables": lambda count: pod_with(env=named(count, value="$(n1)")),
    "indexes": lambda count: pod_with(env=[{"name": "ROLE_REPLICA_INDEX", "value": "0"}] * count),
    "ConfigMaps": lambda count: pod_with(envFrom=[{"configMapRef": each} for each in named(count)]),
    "empty volumes": lambda count: mounted(count, {"emptyDir": {}}, mountPath="/tmp"),
    "host folders": lambda count: mounted(count, {"hostPath": {"path": "/a"}}, subPathExpr="$(missing)"),
    "projected sources": one_volume_of_many_config_maps,
    "init containers": lambda count: pod_with({"initContainers": named(count, image="i")}),
    "claims": lambda count: pod_with({"resourceClaims": named(count)}, resources={"claims": named(count)}),
}


def calls_for(pod):
    with cProfile.Profile() as profile:
        admission = admit(pod, CACHE)
        if not admission.declined:
            without_injection(admit(admission.pod, CACHE).pod)
    return pstats.Stats(profile).total_calls, admission


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_four_times_the_pod_takes_four_times_the_steps(shape):
    (few, _), (many, admission) = calls_for(shape(150)), calls_for(shape(600))
    assert not admission.declined
    assert many < 4.2 * few


@pytest.mark.parametrize("text", ["\n", "\\\n", "\nvllm", "/vllm-openai", "pip -a ", "curl /data.", "rm ", "$(a "])
def test_no_pattern_goes_back_over_a_long_script(text):
    """Steps within a pattern cannot be counted. One that went back at each line would take hours here."""
    assert not admit(pod_with(command=["sh", "-c", text * (250_000 // len(text))]), CACHE).declined


def test_an_oversized_pod_is_refused_before_the_work():
    calls, admission = calls_for(pod_with(env=named(30_000, value="a value of some length")))
    assert ("larger than 1Mi" in admission.declined.message, calls < 1000) == (True, True)
