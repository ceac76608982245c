"""`warm`, against the real webhook, leader and sidecar."""

import json

import pytest

from hack.testbed import manifests
from tests.simulation.kubelet import Model
from tests.simulation.world import IMAGE, PROBE

DEPLOYMENT = manifests.workload("Deployment", "llama", {"containers": [{"name": "model", "image": IMAGE} | PROBE]})


@pytest.fixture
def warm(user, world, tmp_path):
    def run(*flags):
        (file := tmp_path / "llama.json").write_text(json.dumps(DEPLOYMENT))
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
