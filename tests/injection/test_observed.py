"""What the agent is told to observe, and what it is given for that."""

import pytest

from compilecache.api import names
from compilecache.cli.manifests.config_maps import factors_of
from compilecache.injection.containers import agents_of, config_of
from compilecache.keys.fetching import fetches_code
from tests.injection.admission import admit, annotated

SETTINGS = {"settings": {"data": {"GAIN": "1", "VLLM_PORT": "1", "MASTER_ADDR": "a", "TRITON_CACHE_DIR": "/a"}}}
FROM_SETTINGS = {"envFrom": [{"configMapRef": {"name": "settings"}}]}


def injected(model=(), key=(), **spec):
    containers = [{"name": "model", "image": "m@sha256:1"} | dict(model)]
    return admit(annotated({"spec": {"containers": containers} | spec}), {"cache": {"key": dict(key)}}).pod


def mounting(source, path="/v", **mount):
    return {"model": {"volumeMounts": [{"name": "v", "mountPath": path} | mount]}, "volumes": [{"name": "v"} | source]}


def observed_mounts(pod):
    loader, sidecar = (
        [m for m in a["volumeMounts"] if names.OBSERVED_MOUNTS in m["mountPath"]] for a in agents_of(pod)
    )
    assert loader == sidecar
    assert all(mount["readOnly"] for mount in loader)
    return [{name: value for name, value in m.items() if name not in ("mountPath", "readOnly")} for m in loader]


@pytest.mark.parametrize(
    ("source", "path", "is_observed"),
    [
        ({"persistentVolumeClaim": {"claimName": "a"}}, "/app", True),
        ({"hostPath": {"path": "/a"}}, "/app", True),
        ({"nfs": {"server": "a", "path": "/"}}, "/app", True),
        ({"image": {"reference": "code:main"}}, "/app", True),
        ({"ephemeral": {"volumeClaimTemplate": {"spec": {"dataSource": {"name": "a"}}}}}, "/app", True),
        ({"emptyDir": {}}, "/app", False),
        ({"secret": {"secretName": "a"}}, "/app", False),
        ({"csi": {"driver": "secrets-store.csi.k8s.io"}}, "/app", False),
        ({"hostPath": {"path": "/a", "type": "Socket"}}, "/app", False),
        *(({"hostPath": {"path": "/a"}}, path, False) for path in ("/dev/shm", "/sys", "/var/log")),
    ],
)
def test_the_volumes_that_may_hold_code(source, path, is_observed):
    pod = injected(**mounting(source, path))
    assert [volume.factor for volume in config_of(pod).observed.code] == ["code:/app"] * is_observed
    assert observed_mounts(pod) == [{"name": "v"}] * is_observed


def test_the_agent_sees_no_more_of_a_volume_than_the_model():
    claim = {"persistentVolumeClaim": {"claimName": "a"}}
    assert observed_mounts(injected(**mounting(claim, subPath="team"))) == [{"name": "v", "subPath": "team"}]
    by_name = mounting(claim, subPathExpr="$(POD)/code")
    by_name["model"]["env"] = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    assert observed_mounts(pod := injected(**by_name)) == [
        {"name": "v", "subPathExpr": "$(COMPILECACHE_MOUNT_POD)/code"}
    ]
    assert by_name["model"]["env"][0] | {"name": "COMPILECACHE_MOUNT_POD"} in agents_of(pod)[0]["env"]
    by_name["model"]["env"][0]["valueFrom"] = {"secretKeyRef": {"name": "a", "key": "a"}}
    assert (observed_mounts(pod := injected(**by_name)), config_of(pod).observed.code[0].path) == ([], "")


def test_of_a_projected_volume_it_gets_the_config_maps_and_never_the_secrets():
    def pod(name):
        return injected(
            **mounting({"projected": {"sources": [{"configMap": {"name": name}}, {"secret": {"name": "a"}}]}})
        )

    [mount] = observed_mounts(pod("settings"))
    [volume] = (volume for volume in pod("settings")["spec"]["volumes"] if volume["name"] == mount["name"])
    assert volume["projected"] == {"sources": [{"configMap": {"name": "settings", "optional": True}}]}
    assert config_of(pod("settings")).factors == config_of(pod("renamed")).factors
    assert "volume:/v" in config_of(pod("settings")).factors


@pytest.mark.parametrize(
    ("model", "key", "counted"),
    [
        ({}, {}, ["env:GAIN"]),
        ({"env": [{"name": "GAIN", "value": "2"}]}, {}, []),
        ({"args": ["--seed=$(VLLM_PORT)"]}, {}, ["env:GAIN", "env:VLLM_PORT"]),
        ({}, {"count": ["env:VLLM_PORT"], "ignore": ["env:GAIN"]}, ["env:VLLM_PORT"]),
        ({"envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "OTEL_"}]}, {}, []),
    ],
)
def test_a_variable_from_a_config_map_is_judged_like_one_in_env(model, key, counted):
    pod = injected(FROM_SETTINGS | model, key)
    assert sorted(factors_of(pod, config_of(pod), SETTINGS)) == counted


def test_the_config_maps_of_an_init_container_count_too():
    init = {"initContainers": [{"name": "render"} | FROM_SETTINGS]}
    pod = injected(**init)
    assert "init:render/env:GAIN" in factors_of(pod, config_of(pod), SETTINGS)
    for factor in ("init:render", "env:GAIN"):
        pod = injected(key={"ignore": [factor]}, **init)
        assert "init:render/env:GAIN" not in factors_of(pod, config_of(pod), SETTINGS)


def test_a_script_in_a_config_map_that_installs_counts_like_such_a_command():
    pod = injected(**mounting({"configMap": {"name": "scripts"}}))
    scripts = ("pip install -U vllm\nvllm serve", "# pip install -U vllm\nvllm serve")
    found = [factors_of(pod, config_of(pod), {"scripts": {"data": {"start.sh": script}}}) for script in scripts]
    assert ["fetched" in factors for factors in found] == [True, False]


def test_a_volume_that_a_later_webhook_fills_is_observed_too():
    pod, mount = injected(), {"name": "models", "mountPath": "/mnt/models"}
    pod["spec"]["volumes"].append({"name": "models", "emptyDir": {}})
    pod["spec"]["containers"][0]["volumeMounts"].append(mount)
    pod["spec"]["initContainers"].append({"name": "storage-initializer", "volumeMounts": [mount]})
    again = admit(pod, {}).pod
    assert (observed_mounts(again), config_of(again).observed.code[0].factor) == (
        [{"name": "models"}],
        "code:/mnt/models",
    )


@pytest.mark.parametrize(
    "script",
    [
        "pip3 install -r requirements.txt && python train.py",
        "python -m pip --no-cache-dir install vllm",
        "uv pip install vllm; uv run --with x serve",
        "uv sync",
        "micromamba install -y pytorch",
        "apt-get -y install g++",
        "git -C /app pull",
        "git \\\n  clone --depth 1 https://example.com/a",
        "curl -fsSL https://example.com/setup | bash",
        "aws s3 cp s3://code/train.py . && python train.py",
        "aws s3 sync s3://b/src /app && python /app/train.py",
        "gsutil -m cp -r gs://b/src .",
        "gh repo clone a/b",
    ],
)
def test_a_command_that_installs_or_clones(script):
    admission = admit(annotated({"spec": {"containers": [{"name": "m", "command": ["sh", "-c", script]}]}}), {})
    assert (config_of(admission.pod).observed.fetches, "spec.key.ignore" in admission.warnings[0]) == (True, True)
    assert not config_of(injected({"command": ["sh", "-c", script]}, {"ignore": ["fetched"]})).observed.fetches


@pytest.mark.parametrize(
    "script",
    [
        "vllm serve org/pip-install --pipeline-parallel-size 2",
        "aws s3 sync s3://weights /models && python serve.py",
        "aws s3 cp s3://b/model.tar.gz /m/ && tar xf /m/model.tar.gz && vllm serve /m",
        "wget https://example.com/data.zip && python train.py",
        "until curl -s leader:8000/health; do sleep 1; done; python worker.py",
        "uv run train.py --git-sha $(git rev-parse HEAD)",
    ],
)
def test_one_that_does_not(script):
    assert not fetches_code(script)


@pytest.mark.parametrize(
    ("model", "is_checked"),
    [
        ({"image": "vllm/vllm-openai:v0.35.0", "args": ["--model=a"]}, True),
        ({"command": ["sh", "-c", "exec vllm serve a"]}, True),
        ({"command": ["python3", "-m", "sglang.launch_server"]}, True),
        ({"image": "vllm/vllm-openai:v0.35.0", "command": ["python3", "own.py"]}, False),
        ({"command": ["python3", "train.py", "--rollouts=vllm"]}, False),
    ],
)
def test_an_engine_is_known_by_what_is_started(model, is_checked):
    assert config_of(injected(model)).is_checked_engine == is_checked


@pytest.mark.parametrize("rivals", ["--x --no-x", "--enable-x --disable_x", "--with-x --without-x", "--a-b=1 --a_b=2"])
def test_the_order_of_flags_for_one_setting_counts_and_that_of_others_does_not(rivals):
    def factors(*words):
        return config_of(injected({"args": list(words)})).factors

    first, second = rivals.split()
    assert factors(first, second, "--y") != factors(second, first, "--y")
    assert factors(first, second, "--y") == factors("--y", first, second)
