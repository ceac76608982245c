"""Which pods get one key. Each file in keys/ holds a pod, and edits that do and do not change its key."""

import json
from pathlib import Path

import pytest
import yaml

from compilecache.injection.containers import config_of
from compilecache.keys.key import Key
from compilecache.keys.rank import rank_factors
from compilecache.migrations.earlier_factors import as_it_was
from tests.injection.admission import admit, annotated

HERE = Path(__file__).parent
FAMILIES = {file.stem: yaml.safe_load(file.read_text()) for file in sorted(HERE.glob("keys/*"))}
FIRST_RELEASE_FACTORS = json.loads((HERE / "first-release-factors.json").read_text())  # Its own output for FAMILIES.

RELEASED_FACTORS = json.loads((HERE / "released-factors.json").read_text())  # Likewise, of the latest release.


def injected(family, replacements=()):
    text = family["pod"]
    for old, new in dict(replacements).items():
        assert str(old) in text
        text = text.replace(str(old), str(new))
    return admit(annotated(yaml.safe_load(text)), family).pod


def factors(family, replacements=()):
    config = config_of(pod := injected(family, replacements))
    return config.factors | rank_factors(pod["metadata"]["labels"], config)


def variants(kind):
    found = {f"{name}: {title}": (family, title) for name, family in FAMILIES.items() for title in family[kind]}
    return pytest.mark.parametrize(("family", "title"), found.values(), ids=found)


@pytest.mark.parametrize("name", RELEASED_FACTORS)
def test_a_pod_that_ignores_its_config_maps_knows_the_key_that_the_latest_release_gave_it(name):
    key = FAMILIES[name].get("cache", {}).get("key", {})
    ignoring = {"cache": {"key": key | {"ignore": [*key.get("ignore", ()), "config:*", "envFrom"]}}}
    family, stored = FAMILIES[name] | ignoring, Key(RELEASED_FACTORS[name])
    assert as_it_was(Key(factors(family)), config_of(injected(family)).earlier_factors, stored) == stored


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


def test_a_worker_whose_leader_is_not_known_misses_after_any_edit_and_a_lone_leader_is_no_rank():
    family, leader, revised = FAMILIES["leaderworkerset"], {'"1"': '"0"'}, {"855d744646": "5bbd7574c4"}
    assert factors(family, {}) != factors(family, revised)
    assert factors(family, leader) == factors(family, leader | revised)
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


@pytest.mark.parametrize("name", FIRST_RELEASE_FACTORS)
def test_a_pod_knows_the_key_that_the_first_release_gave_it(name):
    config = config_of(admit(annotated(yaml.safe_load(FAMILIES[name]["pod"])), FAMILIES[name]).pod)
    former = {factor: value for factor, value in (config.factors | config.former_factors).items() if value}
    assert former == FIRST_RELEASE_FACTORS[name]


def test_a_key_holds_no_value_that_might_be_a_secret():
    assert not [word for word in ("hunter2", "flash", "weights/a") if word in str(factors(FAMILIES["deployment"]))]


def test_a_salt_changes_the_key_and_cannot_be_ignored():
    salted = FAMILIES["kserve"] | {"cache": {"key": {"salt": "2", "ignore": ["*"]}}}
    assert factors(salted).keys() == {"salt"}


@pytest.mark.parametrize(
    "words",
    [
        "--password --hunter2",
        "--api-key --hunter2",
        "--hf-token --hunter2",
        "--my-token --Hunter2",
        "--api-key a --f3hunter2c07e1",
        "-p --huNter2=",
        "login --Xk3_hunter2aB",
    ],
)
@pytest.mark.parametrize("shell", [[], ["sh", "-c"]])
def test_a_value_that_looks_like_a_flag_counts_and_is_no_factors_name(words, shell):
    def config(words):
        command = [*shell, f"serve {words}"] if shell else ["serve", *words.split()]
        return config_of(admit(annotated({"spec": {"containers": [{"name": "m", "command": command}]}}), {}).pod)

    assert "hunter" not in repr(config(words)).lower()
    assert config(words).factors != config(words.replace("ter2", "ter3")).factors


def test_a_flag_after_a_switch_keeps_its_name():
    command = ["serve", "--add-bos-token", "--max-len", "5", "--use-auth-token", "--ServerApp.port=1", "-p", "--fp16"]
    factors = config_of(admit(annotated({"spec": {"containers": [{"name": "m", "command": command}]}}), {}).pod).factors
    assert {"arg:--max-len", "arg:--ServerApp.port", "arg:--fp16"} <= factors.keys()


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        ("vllm serve m --seed 1", False),
        ("cd /app && exec dumb-init -- /opt/bin/vllm serve m --seed=1", False),
        ("python3 -m vllm.entrypoints.openai.api_server --model m --seed 1", False),
        ("python3 -m sglang.launch_server --random-seed 1", False),
        ("python3 -m sglang.launch_server --seed 1", True),
        ("python train.py --seed 1", True),
        ("python quantize.py --seed 1 && vllm serve m", True),
        ("python wrapper.py vllm serve m --seed 1", True),
        ("launch --seed 1 vllm serve m", True),
        ("VLLM_ENABLE_STARTUP_PLAN=on vllm serve m --seed 1", True),
    ],
)
def test_an_engines_own_flags_are_left_out_of_its_own_command_alone(script, counts):
    family = running("sh", "-c", script)
    assert (factors(family, {"seed 1" if "seed 1" in script else "seed=1": "seed 2"}) != factors(family)) == counts


def test_vllms_plan_of_its_memory_is_saved_only_where_the_flags_behind_it_count():
    asked = {"VLLM_LOGGING_LEVEL": "VLLM_ENABLE_STARTUP_PLAN"}
    assert [config_of(injected(FAMILIES["vllm"], edit)).exclude for edit in ({}, asked)] == [
        ("vllm/startup_plan/",),
        (),
    ]


@pytest.mark.parametrize("factor", ["volume:weights", "volume:/models"])
def test_a_volume_is_ignored_by_its_name_or_its_path(factor):
    family = FAMILIES["deployment"] | {"cache": {"key": {"ignore": [factor]}}}
    assert factors(family, {"weights-a": "weights-b"}) == factors(family)
    assert "code:/models" not in [volume.factor for volume in config_of(injected(family)).observed.code]


@pytest.mark.parametrize(("name", "alone"), [("kthena", {'"2"': '"1"'}), ("rolebasedgroup", {'"2"': '"1"'})])
def test_a_group_has_its_size_and_a_lone_pod_is_no_rank(name, alone):
    assert (config_of(injected(FAMILIES[name])).group_size, "rank" in factors(FAMILIES[name], alone)) == (2, False)


def test_a_worker_that_learns_the_model_from_its_leader_has_its_workloads_own_key():
    worker = {'"0"': '"1"'}
    assert factors(FAMILIES["kthena"], worker) != factors(FAMILIES["kthena"], worker | {"name: chat,": "name: code,"})


def plain(model, **spec):
    return {"pod": yaml.safe_dump({"spec": {"containers": [{"name": "model", "image": "m:1"} | model]} | spec})}


def test_an_image_that_is_only_named_like_an_engines_keeps_all_its_flags():
    assert "arg:--seed" in factors(plain({"image": "acme/vllm-openai-finetune:1", "args": ["--seed", "1"]}))


def test_a_stored_flag_of_another_command_is_not_taken_for_the_engines():
    stored, own = (
        plain({"command": ["sh", "-c", script]})
        for script in ("prep.py --seed 1 && vllm serve m", "prep.py && vllm serve m --seed 3")
    )
    earlier = config_of(injected(own)).earlier_factors
    assert as_it_was(Key(factors(own)), earlier, Key(factors(stored))) != Key(factors(stored))


def test_it_counts_which_container_has_which_volume_at_one_path():
    def with_claims(of_the_model, of_the_init):
        claims = {"a": of_the_model, "b": of_the_init}
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()]
        model, init = ({"volumeMounts": [{"name": name, "mountPath": "/data"}]} for name in claims)
        return factors(plain(model, initContainers=[{"name": "fetch"} | init], volumes=volumes))

    assert with_claims("llama", "qwen") != with_claims("qwen", "llama")
