"""YAML in, YAML out. `out` holds only what matters: null means absent, and a map picks a list's items by name."""

import copy
import json
from pathlib import Path

import jsonpatch
import kopf
import msgspec
import pytest
import yaml

from compilecache.api import names
from compilecache.api.agent import OperatorContact
from compilecache.api.resource import CompileCache
from compilecache.cache.key import Key
from compilecache.cache.rank import rank_factors
from compilecache.controller.handlers import become
from compilecache.injection.containers import Installation, config_of
from compilecache.injection.copies import without_injection
from compilecache.injection.inject import Surroundings, inject
from compilecache.injection.kinds import LimitRange, read

HERE = Path(__file__).parent
INSTALLATION = Installation("agent:1", operator=OperatorContact("operator.svc", "CA"))
SHAPES = {
    name: case for file in sorted(HERE.glob("shapes/*")) for name, case in yaml.safe_load(file.read_text()).items()
}
FAMILIES = {file.stem: yaml.safe_load(file.read_text()) for file in sorted(HERE.glob("keys/*"))}
FIRST_RELEASE_FACTORS = json.loads((HERE / "first-release-factors.json").read_text())  # Its own output for FAMILIES.


def annotated(pod):
    pod = copy.deepcopy(pod)
    pod.setdefault("metadata", {}).setdefault("annotations", {})[names.CACHE] = "llama"
    return pod


def admit(pod, case):
    spec = {"storage": {"claimName": "shared"}} | case.get("cache", {})
    cache = CompileCache.parse({"metadata": {"name": "llama"}, "spec": spec})
    return inject(
        pod, Surroundings(cache, None, [read({"spec": {"limits": case.get("limitRange")}}, LimitRange)]), INSTALLATION
    )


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
    actual = {"out": admission.pod, "config": json.loads(json.dumps(msgspec.structs.asdict(config_of(admission.pod))))}
    expected = {part: case[part] for part in actual if part in case}
    assert narrowed(actual, expected) == expected
    assert "$" not in json.dumps([agent["env"] for agent in admission.pod["spec"]["initContainers"][-2:]])


@pytest.mark.parametrize("case", SHAPES.values(), ids=SHAPES)
def test_it_is_idempotent_and_the_patch_only_adds(case):
    pod = annotated(case["in"])
    once = admit(pod, case).pod
    assert admit(once, case).pod == once
    for old, new in ((pod, once), (once, pod)):
        become(answer := kopf.Patch(), new)
        assert jsonpatch.apply_patch(old, answer.as_json_patch(old)) == new
    patch = jsonpatch.JsonPatch.from_diff(pod, once)
    if not case.get("cache", {}).get("overrideEnv"):
        changed = [step["path"] for step in patch if step["op"] != "add" and "safe-to-evict" not in step["path"]]
        assert [path for path in changed if jsonpatch.JsonPointer(path).resolve(pod) is not None] == []


@pytest.mark.parametrize("name", ["", "Not/A/Name", "x" * 64])
def test_an_annotation_that_cannot_be_a_label_leaves_the_pod_as_it_is(name):
    pod = {"metadata": {"annotations": {names.CACHE: name}}, "spec": {"containers": [{"name": "model"}]}}
    admission = admit(pod, {})
    assert (admission.pod, bool(admission.warnings)) == (pod, bool(name))


def factors(family, replacements=()):
    text = family["pod"]
    for old, new in dict(replacements).items():
        assert str(old) in text
        text = text.replace(str(old), str(new))
    pod = admit(annotated(yaml.safe_load(text)), family).pod
    config = config_of(pod)
    return config.factors | rank_factors(pod["metadata"]["labels"], config)


def variants(kind):
    found = {f"{name}: {title}": (family, title) for name, family in FAMILIES.items() for title in family[kind]}
    return pytest.mark.parametrize(("family", "title"), found.values(), ids=found)


@variants("same")
def test_like_pods_get_one_key(family, title):
    assert factors(family, family["same"][title]) == factors(family)


@variants("different")
def test_other_pods_differ_in_the_named_factors(family, title):
    changed = factors(family, family["different"][title]).items() ^ factors(family).items()
    assert {name for name, _ in changed} == set(title.split())


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("pytorchjob", "env:RANK rank"),
        ("volcano", "env:VC_TASK_INDEX rank"),
        *((name, "rank") for name in ("dynamo-nodes", "kaito", "leaderworkerset", "trainjob")),
    ],
)
def test_the_ranks_of_one_spec_share_a_key_for_their_kernels(name, title):
    one, other = (Key(factors(FAMILIES[name], edit)) for edit in ({}, FAMILIES[name]["different"][title]))
    assert one != other
    assert one.shared == other.shared


def test_a_rank_that_a_controller_writes_into_an_init_container_counts_once():
    fetch = "initContainers: [{name: fetch, env: [{name: VK_TASK_INDEX, value: '%s'}]}]\n  containers:"
    one, other = (factors(FAMILIES["volcano"], {"containers:": fetch % index}) for index in (1, 2))
    assert one == other
    no_rank = {"volcano.sh/task-spec: worker, volcano.sh/task-index": "other"}
    one, other = (factors(FAMILIES["volcano"], no_rank | {"containers:": fetch % index}) for index in (1, 2))
    assert one != other


def test_a_leader_misses_with_its_workers_unless_it_has_none():
    family, leader, revised = FAMILIES["leaderworkerset"], {'"1"': '"0"'}, {"855d744646": "5bbd7574c4"}
    assert factors(family, leader) != factors(family, leader | revised)
    alone = leader | {"  labels:": "  annotations: {leaderworkerset.sigs.k8s.io/size: '1'}\n  labels:"}
    assert factors(family, alone) == factors(family, alone | revised)
    assert "rank" not in factors(family, alone)
    assert "rank" in factors(family | {"cache": {"key": {"rankLabel": "leaderworkerset.sigs.k8s.io/name"}}}, alone)


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "serve --port 8000;./MODEL.sh"],
        ["sh", "-c", "vllm serve m --served-model-name llm\n./MODEL.sh"],
        ["sh", "-c", "vllm serve m --served-model-name llm && ./MODEL.sh"],
        ["sh", "-c", 'exec vllm serve "$1" --served-model-name llm', "sh", "MODEL"],
        ["sh", "-c", 'vllm serve --served-model-name llm "--model" "MODEL"'],
        ["sh", "-c", "vllm serve --served-model-name llm $(cat /settings/MODEL)"],
        ["vllm", "serve", "--hf-token", "", "MODEL"],
        ["vllm", "serve", "--served-model-name=llm", "MODEL"],
    ],
    ids=" ".join,
)
def test_a_harmless_flag_never_swallows_what_follows_its_values(command):
    family = {"pod": json.dumps({"spec": {"containers": [{"name": "model", "command": command}]}})}
    assert factors(family, {"MODEL": "other"}) != factors(family)


def running(*command, **key):
    return {"pod": json.dumps({"spec": {"containers": [{"name": "model", "command": command}]}}), "cache": {"key": key}}


@pytest.mark.parametrize(
    "script",
    [
        "python - <<EOF\nname = 'a' # MODEL\nEOF",
        'serve "$(echo "a # MODEL")"',
        "serve ${NAME:- #MODEL}",
        "serve a#MODEL",
        "serve `a # b` MODEL",
        "serve $(a b)#MODEL",
        "serve ${NAME:-a\n #MODEL}",
        'serve "$(a b)" "$(echo "$(a) # MODEL")"',
        "serve 'an open quote MODEL",
        "serve \\#MODEL",
    ],
)
def test_what_only_looks_like_a_comment_counts(script):
    family = running("sh", "-c", script)
    assert factors(family, {"MODEL": "other"}) != factors(family)


@pytest.mark.parametrize(
    ("one", "other", "are_equal"),
    [
        ("serve $(a b)c", "serve $(a b) c", False),
        ("serve a'b", "serve a 'b", False),
        ("serve; >log a", "serve >log a", False),
        ("serve 2>log", "serve 2 >log", False),
        ("serve --a 1 2 --b 3", "serve --a 1 --b 3 2", False),
        ("serve --a 1 2 --b x=1 y=2", "serve --b x=1 y=2 --a 1 2", True),
        ("serve --a 1 --b 2>&1", "serve --b --a 1 2>&1", True),
        ("serve ${MODEL:-m} $(hostname -i) # one", "serve ${MODEL:-m} $(hostname -i) # other", True),
    ],
)
def test_two_scripts_have_one_key_only_if_they_run_the_same(one, other, are_equal):
    assert (factors(running("sh", "-c", one)) == factors(running("sh", "-c", other))) == are_equal


@pytest.mark.parametrize(
    ("script", "is_a_rank"),
    [
        ("serve --node-rank ${HOSTNAME#vllm-}", True),
        ("serve --node-rank ${POD_NAME: -1}", True),
        ("serve --node-rank ${HOSTNAME//[!0-9]/}", True),
        ('if [ "$HOSTNAME" = vllm-0 ]; then lead; else follow; fi', True),
        ("[[ $(hostname) == *-0 ]] && lead", True),
        ("case $HOSTNAME in *-0) lead;; esac", True),
        ("serve --node-rank $(cut -d- -f2 <<< $HOSTNAME)", True),
        ("serve --node-rank `echo $HOSTNAME | sed s/.*-//`", True),
        ("H=$(hostname); serve --node-rank ${H##*-}", True),
        ("export ADDRESS=$(hostname -I | cut -f1); serve", False),
        ('echo "on $HOSTNAME" | tee log; serve', False),
        ("serve --host $HOSTNAME || sleep 5", False),
        ("serve # Not ${HOSTNAME##*-}.", False),
    ],
)
@pytest.mark.parametrize("where", ["containers", "initContainers"])
def test_a_host_name_is_a_rank_where_a_script_takes_it_apart(script, is_a_rank, where):
    spec = {"containers": [{"name": "model"}]} | {where: [{"name": "script", "command": ["bash", "-c", script]}]}
    family = {"pod": json.dumps({"metadata": {"labels": {"apps.kubernetes.io/pod-index": "1"}}, "spec": spec})}
    assert ("rank" in factors(family)) == is_a_rank


def test_a_leaders_ordinal_is_its_groups_and_no_rank():
    def leader(ordinal):
        labels = {"labels:": f"labels:\n    apps.kubernetes.io/pod-index: '{ordinal}'"}
        return factors(FAMILIES["leaderworkerset"], labels | {"--block": "--block ${HOSTNAME##*-}"})

    assert leader(0) == leader(1)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("aibrix", {"org/model": "/models/$STORM_SERVICE_NAME"}),
        ("kserve-runtime", {"--model_name=chat": "/mnt/models/$(MODEL_NAME)"}),
        ("kserve-runtime", {"mountPath: /tls": "mountPath: /tls, subPathExpr: $(MODEL_NAME)"}),
    ],
)
def test_a_generated_name_counts_where_the_spec_refers_to_it(name, use):
    assert factors(FAMILIES[name], use) != factors(FAMILIES[name], use | {"chat": "other"})


def test_a_shell_around_the_same_command_is_the_only_difference():
    direct, wrapped = running("serve", "m", "--tp", "2"), running("/bin/sh", "-c", "exec serve m --tp 2")
    assert dict(factors(direct).items() ^ factors(wrapped).items()).keys() == {"shell"}


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        ("run.py --trust-remote-code WORD", True),
        ("vllm serve --quiet WORD", True),
        ("vllm serve --run-id 7a --quiet org/WORD --tp 2", True),
        ("--quiet org/WORD", True),
        ("vllm serve --run-id WORD --quiet org/model", False),
        ("vllm serve org/model --run-id a/WORD", False),
        ("vllm serve --model org/model --run-id WORD", False),
        ("train.py --run-id WORD", False),
        ("vllm serve --run-id=WORD", False),
        ("vllm serve --headless org/WORD --sizes 1 2 4", True),
        ("vllm serve --headless WORD --config a.yaml", True),
        ("vllm serve --headless WORD 2>&1 | tee log", True),
        ("trtllm-serve --headless WORD", True),
        ("python model.py --headless org/WORD", True),
        ("train.py --output-dir runs/WORD", False),
    ],
)
def test_an_ignored_flag_takes_its_value_along_but_not_the_models_name(command, counts):
    ignore = [f"arg:--{flag}" for flag in ("trust-*", "quiet", "headless", "run-id", "output-dir")]
    family = running("sh", "-c", command, ignore=ignore)
    assert (factors(family, {"WORD": "other"}) != factors(family)) == counts


def test_a_generated_variable_can_be_put_back():
    family = FAMILIES["aibrix"] | {"cache": {"key": {"count": ["env:ROLE_REPLICA_INDEX"]}}}
    assert factors(family, {'"3"': '"4"'}) != factors(family)


@pytest.mark.parametrize("case", SHAPES.values(), ids=SHAPES)
def test_a_pod_that_is_stripped_and_injected_again_has_the_same_containers_and_volumes(case):
    def parts(pod):
        containers = pod["spec"]["containers"] + (pod["spec"].get("initContainers") or [])
        mounts = [(c["name"], sorted(m["mountPath"] for m in c.get("volumeMounts") or ())) for c in containers]
        return mounts, sorted(volume["name"] for volume in pod["spec"].get("volumes") or ())

    once = admit(annotated(case["in"]), case).pod
    assert parts(admit(without_injection(once), case).pod) == parts(once)


def test_a_copy_keeps_the_users_variables_in_their_order():
    own = {"TRITON_CACHE_DIR": "/mine", "DUMP": "$(TRITON_CACHE_DIR)/dump", "OWN": f"{names.ROOT}/own"}
    model = {"name": "model", "env": [{"name": name, "value": value} for name, value in own.items()]}
    case = {"cache": {"overrideEnv": True}}
    once = admit(annotated({"spec": {"containers": [model]}}), case).pod
    assert admit(without_injection(once), case).pod["spec"]["containers"] == once["spec"]["containers"]


@pytest.mark.parametrize("name", FIRST_RELEASE_FACTORS)
def test_a_pod_knows_the_key_that_the_first_release_gave_it(name):
    config = config_of(admit(annotated(yaml.safe_load(FAMILIES[name]["pod"])), FAMILIES[name]).pod)
    former = {factor: value for factor, value in (config.factors | config.former_factors).items() if value}
    assert former == FIRST_RELEASE_FACTORS[name]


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


def test_a_key_holds_no_value_that_might_be_a_secret():
    assert not [word for word in ("hunter2", "flash", "weights/a") if word in str(factors(FAMILIES["deployment"]))]


def test_a_salt_changes_the_key_and_cannot_be_ignored():
    salted = FAMILIES["kserve"] | {"cache": {"key": {"salt": "2", "ignore": ["*"]}}}
    assert factors(salted).keys() == {"salt"}
