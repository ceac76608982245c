"""`warm`, against the real webhook, leader and sidecar."""

import json

import pytest

from compilecache.cli.commands.warm.custom_kinds import plan_a_copy
from compilecache.cli.commands.warm.outcome import CannotWarmError
from hack.testbed import manifests
from hack.testbed.controllers import custom
from tests.simulation.kubelet import Model
from tests.simulation.world import IMAGE, PROBE

DEPLOYMENT = manifests.workload("Deployment", "llama", {"containers": [{"name": "model", "image": IMAGE} | PROBE]})


@pytest.fixture
def warm(user, world, tmp_path):
    def run(*flags, given=(DEPLOYMENT,)):
        (file := tmp_path / "llama.json").write_text("\n".join(map(json.dumps, given)))
        status, output = user.run("warm", "-f", file, *flags)
        assert not world.api.objects["jobs"]
        [outcome] = output["warm_ups"]
        assert status == (outcome["status"] in ("refused", "failed"))
        return outcome

    return run


def test_the_first_real_pod_builds_nothing(warm, world):
    outcome = warm()
    assert (outcome["status"], outcome["files"], world.pods) == ("warmed", 1, [])
    real = world.start("llama", probe=True)
    world.until(lambda: real.is_ready)
    assert (real.attempts, [real.loaded.key]) == ([[]], outcome["keys"])


def test_a_key_that_is_warm_is_left_at_its_load(warm, user):
    warm()
    user.model = Model(ready_after=None)
    assert (warm()["status"], len(user.created)) == ("warm", 2)


def test_a_key_that_is_in_use_needs_no_pod(warm, user, world):
    world.start("llama", probe=True)
    world.until(lambda: world.status.keys)
    assert (warm()["status"], user.created) == ("warm", [])


def test_a_dry_run_creates_nothing(warm, user):
    assert (warm("--dry-run")["status"], user.created) == ("planned", [])


def test_a_command_runs_in_the_models_container_as_it_was_written(warm, user):
    assert warm("--exec", "ask '$HOME'")["status"] == "warmed"
    assert user.commands[0] == ("model", ["sh", "-c", "ask '$HOME'"])


def test_a_model_that_crashes_is_shown_with_its_log_and_leaves_nothing_in_the_store(warm, user, world):
    user.model = Model(first_failures=1)
    outcome = warm()
    assert (outcome["status"], outcome["log"], world.stored()) == ("failed", ["the model's last line"], [])
    assert "container model ended with status 1" in outcome["message"]


def test_a_model_that_is_never_ready_is_given_up(warm, user):
    user.model = Model(ready_after=None)
    assert "timed out after 60s, while waiting for the model to be Ready" in warm("--timeout", "1m")["message"]


def test_a_cache_that_only_reads_is_refused(warm, world):
    world.apply_cache(mode="ReadOnly")
    world.run(3)
    outcome = warm()
    assert (outcome["status"], "only reads" in outcome["message"]) == ("refused", True)


def test_a_user_who_may_not_create_jobs_is_told_so(warm, user):
    user.forbidden = {("POST", "jobs")}
    assert warm()["message"] == "jobs is forbidden"


READS_SETTINGS = {
    "envFrom": lambda name: ({"envFrom": [{"configMapRef": {"name": name}}]}, []),
    "valueFrom": lambda name: (
        {"env": [{"name": "GAIN", "valueFrom": {"configMapKeyRef": {"name": name, "key": "GAIN"}}}]},
        [],
    ),
    "volume": lambda name: (
        {"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]},
        [{"name": "settings", "configMap": {"name": name}}],
    ),
}


def deployment(container, volumes=()):
    model = {"name": "model", "image": IMAGE} | PROBE | container
    return manifests.workload("Deployment", "llama", {"containers": [model], "volumes": list(volumes)})


@pytest.mark.parametrize("way", READS_SETTINGS)
@pytest.mark.parametrize("name", ["settings", "settings-generated"])
def test_it_warms_the_settings_that_are_about_to_be_applied_and_leaves_the_live_ones(warm, user, world, way, name):
    world.apply_config_map("settings", {"GAIN": "1"})
    container, volumes = READS_SETTINGS[way](name)
    user.model = Model(traces="none")
    assert warm(given=[manifests.config_map(name, {"GAIN": "2"}), deployment(container, volumes)])["status"] == "warmed"
    assert [each["data"] for each in world.api.objects["configmaps"].values() if "data" in each] == [{"GAIN": "1"}]

    world.apply_config_map(name, {"GAIN": "2"})
    real = world.start("llama", containers=[PROBE | container], volumes=volumes, traces="none")
    world.until(lambda: real.is_ready)
    assert (real.attempts, real.results[0][1]) == ([[]], "hit")


def test_a_config_map_that_is_as_the_cluster_has_it_needs_no_right_to_copy(warm, user, world):
    world.apply_config_map("settings", {"GAIN": "1"})
    user.forbidden = {("POST", "configmaps")}
    given = [manifests.config_map("settings", {"GAIN": "1"}), deployment(*READS_SETTINGS["envFrom"]("settings"))]
    assert warm(given=given)["status"] == "warmed"


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ({"configMap": {"name": "absent"}}, "ConfigMap absent"),
        ({"projected": {"sources": [{"secret": {"name": "absent"}}]}}, "Secret absent"),
        ({"secret": {"secretName": "absent"}}, "Secret absent"),
        ({"persistentVolumeClaim": {"claimName": "absent"}}, "claim absent"),
    ],
)
def test_what_the_cluster_lacks_is_refused_at_once(warm, user, source, missing):
    outcome = warm(given=[manifests.secret("absent", {}), deployment({}, [{"name": "needed"} | source])])
    assert (outcome["status"], missing in outcome["message"], user.created) == ("refused", True, [])


def test_what_is_optional_may_be_missing(warm):
    volume = {"name": "wanted", "secret": {"secretName": "absent", "optional": True}}
    assert warm(given=[deployment({}, [volume])])["status"] == "warmed"


def copied(kind, spec, services=()):
    return plan_a_copy(custom(kind, "train", spec), list(services), {}, {}, "warm-1").body["spec"]


def template(cached=True, **container):
    metadata = {"labels": {"app": "chat"}, "annotations": {manifests.CACHE: manifests.NAME} if cached else {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "model"} | container]}}


def predictor(**spec):
    return {"predictor": template()["metadata"] | spec}


def test_a_copy_of_a_leader_worker_set_is_never_ready_for_a_gateway():
    group = copied(
        "LeaderWorkerSet", {"leaderWorkerTemplate": {"leaderTemplate": template(), "workerTemplate": template()}}
    )
    assert all(each["spec"]["readinessGates"] for each in group["leaderWorkerTemplate"].values())


def test_a_copy_of_a_predictor_leaves_a_service_that_also_selects_by_its_controllers_label():
    service = manifests.core("Service", "front", {"selector": {"app": "chat", "component": "predictor"}})
    spec = predictor(model={"storageUri": "s3://llama"})
    assert copied("InferenceService", spec, [service])["predictor"]["labels"] == {}


def test_a_copy_of_a_job_set_has_its_own_hosts_and_stays_for_its_logs():
    job = {"name": "w", "template": {"spec": {"template": template(args=["hosts:\ntrain-w-0-0.train"])}}}
    spec = copied("JobSet", {"replicatedJobs": [job], "ttlSecondsAfterFinished": 0})
    assert list(spec) == ["replicatedJobs"]
    assert "\\ntrain-warm-1-w-0-0.train-warm-1" in json.dumps(spec)


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("InferenceService", predictor(model={"args": ["--model_id=llama"]}), "no storageUri"),
        ("InferenceService", predictor(containers=[{"args": ["$(K_SERVICE)"]}]), "its own name"),
        (
            "LeaderWorkerSet",
            {"leaderWorkerTemplate": {"size": 2, "leaderTemplate": template(False), "workerTemplate": template()}},
            "its leader asks for no cache",
        ),
    ],
)
def test_a_copy_that_would_have_another_key_is_refused(kind, spec, words):
    with pytest.raises(CannotWarmError, match=words):
        copied(kind, spec)
