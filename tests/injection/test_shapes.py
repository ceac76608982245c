"""YAML in, YAML out. `out` holds only what matters: null means absent, and a map picks a list's items by name.

`edits` marks the cases in which injection must change or move something of the user's.
"""

import itertools
import json
from pathlib import Path

import jsonpatch
import kopf
import msgspec
import pytest
import yaml
from msgspec.structs import asdict

from compilecache.api import names
from compilecache.controller.handlers import replace_body
from compilecache.injection.containers import config_of
from compilecache.injection.copies import without_injection
from compilecache.support.quantities import parse_quantity
from tests.injection.admission import admit, annotated

HERE = Path(__file__).parent
SHAPES = {
    name: case for file in sorted(HERE.glob("shapes/*")) for name, case in yaml.safe_load(file.read_text()).items()
}


def narrowed(actual, expected):
    """The part of `actual` that `expected` speaks of."""
    if isinstance(expected, dict) and isinstance(actual, list):
        actual = {item["name"]: item for item in actual}
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {name: narrowed(actual.get(name), value) for name, value in expected.items()}
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return list(map(narrowed, actual, expected))
    return actual


@pytest.mark.parametrize("case", SHAPES.values(), ids=SHAPES)
def test_the_pod_that_comes_out(case):
    pod = annotated(case["in"])
    admission = admit(pod, case)
    assert pod == annotated(case["in"])
    assert len(admission.warnings) == len(case.get("warnings", ()))
    assert all(part in warning for part, warning in zip(case.get("warnings", ()), admission.warnings, strict=True))
    if reason := case.get("declined"):
        assert admission.pod["spec"] == pod["spec"]
        assert admission.pod["metadata"]["labels"] == {names.CACHE: "llama", names.NOT_INJECTED: reason}
        return
    actual = {
        "out": admission.pod,
        "config": msgspec.json.decode(msgspec.json.encode(asdict(config_of(admission.pod)))),
    }
    expected = {part: case[part] for part in actual if part in case}
    assert narrowed(actual, expected) == expected
    assert "$" not in json.dumps([agent["env"] for agent in admission.pod["spec"]["initContainers"][-2:]])


@pytest.mark.parametrize("case", SHAPES.values(), ids=SHAPES)
def test_it_is_idempotent_and_the_patch_only_adds(case):
    pod = annotated(case["in"])
    once = admit(pod, case).pod
    assert admit(once, case).pod == once
    for old, new in ((pod, once), (once, pod)):
        replace_body(answer := kopf.Patch(), new)
        assert jsonpatch.apply_patch(old, answer.as_json_patch(old)) == new
    patch = jsonpatch.JsonPatch.from_diff(pod, once)
    if not (case.get("edits") or case.get("cache", {}).get("overrideEnv")):
        changed = [step["path"] for step in patch if step["op"] != "add" and "safe-to-evict" not in step["path"]]
        assert [path for path in changed if jsonpatch.JsonPointer(path).resolve(pod) is not None] == []


@pytest.mark.parametrize("name", ["", "Not/A/Name", "x" * 64])
def test_an_annotation_that_cannot_be_a_label_leaves_the_pod_as_it_is(name):
    pod = {"metadata": {"annotations": {names.CACHE: name}}, "spec": {"containers": [{"name": "model"}]}}
    admission = admit(pod, {})
    assert (admission.pod, bool(admission.warnings)) == (pod, bool(name))


@pytest.mark.parametrize("case", SHAPES.values(), ids=SHAPES)
def test_a_pod_that_is_stripped_and_injected_again_has_the_same_containers_and_volumes(case):
    def parts(pod):
        containers = pod["spec"]["containers"] + (pod["spec"].get("initContainers") or [])
        mounts = [(c["name"], sorted(m["mountPath"] for m in c.get("volumeMounts") or ())) for c in containers]
        return mounts, sorted(volume["name"] for volume in pod["spec"].get("volumes") or ())

    once = admit(annotated(case["in"]), case).pod
    twice = admit(without_injection(once), case).pod
    assert (parts(twice), twice["metadata"]) == (parts(once), once["metadata"])
    if config_of(once) and not case.get("cache", {}).get("overrideEnv"):  # That has replaced variables of the user's.
        assert config_of(twice) == config_of(once)


def test_a_copy_keeps_the_users_variables_in_their_order():
    own = {"TRITON_CACHE_DIR": "/mine", "DUMP": "$(TRITON_CACHE_DIR)/dump", "OWN": f"{names.ROOT}/own"}
    model = {"name": "model", "env": [{"name": name, "value": value} for name, value in own.items()]}
    case = {"cache": {"overrideEnv": True}}
    once = admit(annotated({"spec": {"containers": [model]}}), case).pod
    assert admit(without_injection(once), case).pod["spec"]["containers"] == once["spec"]["containers"]


@pytest.mark.parametrize(
    ("container", "is_set"),
    [
        ({"image": "nvidia/tensorrt-llm/release:1.3"}, False),
        ({"image": "own:1", "command": ["sh", "-c", "trtllm-serve org/model"]}, False),
        ({"image": "own:1", "command": ["sglang", "serve", "--attention-backend", "trtllm_mla"]}, True),
    ],
)
def test_tensorrt_llm_is_left_to_give_each_rank_a_flashinfer_workspace(container, is_set):
    admission = admit(annotated({"spec": {"containers": [{"name": "model"} | container]}}), {})
    variables = {variable["name"] for variable in admission.pod["spec"]["containers"][0]["env"]}
    assert ("FLASHINFER_WORKSPACE_BASE" in variables, "TRITON_CACHE_DIR" in variables) == (is_set, True)


def with_variables(count, width):
    env = [{"name": f"SETTING_{n:0{width}}", "value": "1"} for n in range(count)]
    return annotated({"spec": {"containers": [{"name": "model", "image": "m", "env": env}]}})


def test_with_5000_variables_every_factor_reaches_the_agent_in_variables_that_linux_takes():
    pod = admit(with_variables(5000, 20), {}).pod
    assert sum(name.startswith("env:") for name in config_of(pod).factors) == 5000
    assert max(len(v["value"].encode()) for agent in pod["spec"]["initContainers"] for v in agent["env"]) < 128_000


def test_a_pod_that_would_outgrow_etcd_goes_without():
    assert "larger than 1Mi" in admit(with_variables(5000, 100), {}).declined.message


def test_a_proxy_comes_with_the_variables_that_it_refers_to():
    own = {"USER": "u", "OTHER": "o", "LOGIN": "$(USER):p", "https_proxy": "http://$(LOGIN)@proxy"}
    model = {"name": "model", "env": [{"name": name, "value": value} for name, value in own.items()]}
    pod = admit(annotated({"spec": {"containers": [model]}}), {"cache": {"storage": {"bucket": {"url": "s3://b"}}}}).pod
    assert [v["name"] for v in pod["spec"]["initContainers"][0]["env"][1:]] == ["USER", "LOGIN", "https_proxy"]


@pytest.mark.parametrize("ratio", [1, 1.1, 1.2, 1.3, 1.333, 2])
def test_the_loader_keeps_to_a_limit_ranges_ratio_as_the_api_server_works_it_out(ratio):
    amounts = {"requests": {"cpu": "10", "memory": "10Gi"}, "limits": {"cpu": 10 * ratio, "memory": f"{10 * ratio}Gi"}}
    case = {"limitRange": [{"type": "Container", "maxLimitRequestRatio": {"cpu": ratio, "memory": ratio}}]}
    pod = admit(annotated({"spec": {"containers": [{"name": "model", "resources": amounts}]}}), case).pod
    for agent, kind in itertools.product(pod["spec"]["initContainers"], ("cpu", "memory")):
        limit, request = (
            round(1000 * parse_quantity(agent["resources"][part][kind])) for part in ("limits", "requests")
        )
        assert limit / request * 1000 <= round(ratio * 1000)


def priority(operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}
    }


@pytest.mark.parametrize(
    ("scope", "fields", "applies"),
    [
        ({}, {}, True),
        (priority("In", "high"), {}, False),
        (priority("In", "high"), {"priorityClassName": "high"}, True),
        (priority("NotIn", "high"), {}, True),
        (priority("DoesNotExist"), {"priorityClassName": "high"}, False),
        ({"scopes": ["PriorityClass"]}, {}, False),
        ({"scopes": ["Terminating"]}, {}, False),
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 5}, True),
        ({"scopes": ["NotTerminating"]}, {}, True),
    ],
)
def test_a_full_quota_keeps_the_sidecar_only_from_the_pods_in_its_scope(scope, fields, applies):
    quota = {"spec": scope, "status": {"hard": {"limits.cpu": "4"}, "used": {"limits.cpu": "4"}}}
    pod = annotated({"spec": {"containers": [{"name": "model", "resources": {"requests": {"cpu": "1"}}}]} | fields})
    assert bool(admit(pod, {"quota": quota}).declined) == applies
