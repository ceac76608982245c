"""A pod gets only what its own code compiled. The acted model's graph holds the image and the file that built it."""

import pytest

from compilecache.api import names
from compilecache.cli.cluster.sidecar_log import SidecarLog
from compilecache.cli.commands.explain.pod import explanation
from compilecache.injection.summary import summarize
from compilecache.kube.kinds import PodObject
from compilecache.support.objects import cloned
from tests.helpers import contents
from tests.simulation.group import Job
from tests.simulation.kubelet import GRAPH, POISON
from tests.simulation.world import IMAGE, PROBE

TAG = {"image": "model:main"}
PORTABLE = "inductor/triton/0/KERNEL/triton_poi_fused_0.json"
CONFIG = {"name": "config", "configMap": {"name": "settings"}}
CLAIM = {"name": "code", "persistentVolumeClaim": {"claimName": "code"}}
GAIN = {"name": "GAIN", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "GAIN"}}}
# For each way to ship: the container, its volumes, and the file that the model's graph depends on.
WAYS = {
    "tag": (TAG, [], "none"),
    "envFrom": ({"envFrom": [{"configMapRef": {"name": "settings"}}]}, [], "settings/GAIN"),
    "key reference": ({"env": [GAIN]}, [], "settings/GAIN"),
    "ConfigMap volume": ({"volumeMounts": [{"name": "config", "mountPath": "/config"}]}, [CONFIG], "settings/GAIN"),
    "claim": ({"volumeMounts": [{"name": "code", "mountPath": "/app"}]}, [CLAIM], "code/model.py"),
}
EVERY_WAY = pytest.mark.parametrize("way", WAYS)


def ship(world, way, version):
    """Returns the graph that a model would build now."""
    if way == "tag":
        world.image_id = f"sha256:{version}"
        return world.image_id
    folder, name = WAYS[way][2].split("/")
    (world.apply_files if way == "claim" else world.apply_config_map)(folder, {name: str(version)})
    return f"{world.image_id} {version}"


def start(world, way, name="pod", also=(), **model):
    container, volumes, file = WAYS[way]
    model = {"imports_for": 3, "traces": file} | model
    pod = world.start(f"{name}{len(world.pods)}", containers=[container | dict(also)], volumes=volumes, **model)
    world.until(lambda: pod.results)
    world.run(10)
    return pod


def restart(world, pod):
    count = len(pod.results)
    pod.crash()
    world.until(lambda: len(pod.results) > count)
    world.run(10)
    return pod.results[-1]


def finished(world, way):
    pod = start(world, way, ends_after=5)
    return pod.results[0]


def counts(world):
    return world.status.pods.warm, world.status.pods.cold


@EVERY_WAY
@pytest.mark.parametrize("also_on_a_tag", [False, True])
def test_a_change_misses_once_and_a_rollback_is_warm(world, way, also_on_a_tag):
    for version, how in ((1, "built"), (1, "hit"), (2, "built"), (2, "hit"), (1, "hit"), (2, "hit")):
        graph = ship(world, way, version)
        assert start(world, way, also=TAG if also_on_a_tag else {}, ends_after=5).results == [(graph, how)]
    assert world.condition("Degraded").status == "False"
    assert len(world.events("Restored")) == 4


def test_the_event_of_a_moved_tag_names_the_image(world):
    start(world, "tag")
    ship(world, "tag", 2)
    pod = start(world, "tag", also=PROBE)
    [event] = world.events("Miss", pod)
    assert "differs in: imageID" in event["message"]
    assert pod.attempts == [["a"]]
    assert (counts(world), len(world.events("StartedCold", pod))) == ((0, 2), 1)


@pytest.mark.parametrize("way", ["ConfigMap volume", "claim"])
def test_what_is_built_after_a_change_under_a_running_pod_is_saved_under_neither_version(world, way):
    ship(world, way, 1)
    pod = start(world, way)
    ship(world, way, 2)
    pod.write(later := "inductor/aotautograd/later/entry", "of either version")
    pod.compile("b")
    world.run(20)
    assert world.condition("Degraded").reason == "CodeUnknown"
    assert (pod.root / GRAPH).exists()  # It is not taken from under the model that uses it.
    pod.delete()
    for version in (1, 2):
        ship(world, way, version)
        assert later not in contents(start(world, way).root)


def test_a_change_between_the_load_and_the_first_import_takes_the_graphs_away(world):
    ship(world, "claim", 1)
    finished(world, "claim")
    container, volumes, file = WAYS["claim"]
    pod = world.start("late", containers=[container], volumes=volumes, imports_for=5, traces=file)
    world.run(1)
    assert (pod.root / GRAPH).exists()
    ship(world, "claim", 2)
    world.until(lambda: pod.results)
    assert pod.results[0][1] == "built"


def test_harmless_changes_stay_warm(world):
    world.apply_config_map("settings", {"GAIN": "1", "VLLM_LOGGING_LEVEL": "INFO"})
    world.apply_files("code", {"model.py": "1", "checkpoint-1/zero_to_fp32.py": "a"})
    also = {"volumeMounts": WAYS["claim"][0]["volumeMounts"]}

    def results(config_map):
        container = also | {"envFrom": [{"configMapRef": {"name": config_map}}]}
        return start(world, "claim", also=container).results[0][1]

    assert results("settings") == "built"
    world.apply_config_map("renamed", {"GAIN": "1", "VLLM_LOGGING_LEVEL": "DEBUG", "HF_TOKEN": "new"})
    world.apply_files("code", {"checkpoint-2/zero_to_fp32.py": "a", "checkpoint-2/model.pt": "w", "train.log": "l"})
    assert results("renamed") == "hit"
    assert (len(world.status.keys), world.condition("Degraded").status) == (1, "False")


def test_without_the_operator_a_pod_on_a_tag_starts_with_what_needs_no_confirming_and_is_not_warm(world):
    first = start(world, "tag")
    first.write(PORTABLE, "{}")
    first.write(PORTABLE.replace("triton_poi", "__grp__triton_poi"), '{"child_paths": {}}')
    world.run(10)
    first.delete()
    world.sidecars_are_blocked = True
    pod = start(world, "tag")
    assert (pod.results, pod.attempts, (pod.root / PORTABLE).exists()) == ([("sha256:1", "built")], [["a"]], True)
    assert counts(world) == (0, 0)
    world.until(lambda: counts(world) == (0, 1))
    assert "Unconfirmed" in world.condition("Degraded").reason
    world.sidecars_are_blocked = False
    world.run(60)
    assert (counts(world), world.condition("Degraded").reason) == ((0, 1), "Unconfirmed")
    assert sum("went without" in event["message"] for event in world.events("Unconfirmed", pod)) == 1
    assert not world.events("Restored")


def test_a_job_that_never_gets_the_word_saves_no_graph_and_says_so_when_it_ends(world):
    finished(world, "tag")
    ship(world, "tag", 2)
    world.sidecars_are_blocked = True
    pod = start(world, "tag", ends_after=5)
    assert {event["reason"] for event in world.events(pod=pod)} == {"Unconfirmed"}
    world.sidecars_are_blocked = False
    assert finished(world, "tag") == ("sha256:2", "built")


def test_a_model_that_compiles_before_the_word_comes_is_not_counted_as_warm(world):
    start(world, "tag").delete()
    pod = world.start("quick", containers=[TAG], traces="none")
    pod.status_lag = 5
    world.run(20)
    assert (pod.results, counts(world)) == ([("sha256:1", "built")], (0, 1))
    assert "may have begun to compile" in world.events("Unconfirmed", pod)[0]["message"]


def test_a_new_leader_keeps_counting_the_pods_that_got_their_files(world):
    for _ in range(3):
        start(world, "tag")
    world.run(700)
    told = len(world.events())
    world.crash(world.leader)
    for _ in range(200):
        world.run(1)
        assert counts(world) == (2, 1)
    assert len(world.events()) == told


def test_a_sidecar_that_restarts_while_files_wait_still_releases_them(world):
    finished(world, "tag")
    world.sidecars_are_blocked = True
    pod = world.start("second", containers=[TAG], imports_for=8, traces="none")
    world.run(3)
    pod.restart_sidecar()
    world.sidecars_are_blocked = False
    world.until(lambda: pod.results)
    assert pod.results == [("sha256:1", "hit")]
    assert not (pod.root / names.STATE_FOLDER / "waiting").exists()


def test_a_poisoned_cache_heals_on_a_tag(world):
    world.start("writer", containers=[TAG | PROBE], kernels=("a", POISON))
    world.until(world.stored)
    for name in ("one", "two"):
        pod = world.start(name, containers=[TAG | PROBE], imports_for=3)
        world.until(lambda pod=pod: pod.is_ready)
        world.run(60)
    assert (world.state_of(pod), world.stored()) == ("Quarantined", [(2, ["a"])])


def test_a_command_that_installs_gets_nothing_that_depends_on_its_code_and_explain_has_the_remedy(world):
    command = {"image": IMAGE, "command": ["sh", "-c", "pip install -U trainer && trainer"]}
    pods = [start(world, "tag", also=command) for _ in range(2)]
    assert [(pod.results[0][1], pod.attempts) for pod in pods] == [("built", [["a"]])] * 2
    assert restart(world, pods[0])[1] == "built"
    rows = dict(explanation(PodObject.parse(world.api.get("pods", pods[1].name)), None, [], SidecarLog()))
    assert rows["Unknown"].startswith("fetched: the command installs or clones code")
    assert "spec.key.ignore" in rows["Unknown"]


@pytest.mark.parametrize(
    ("way", "factor"),
    [
        *(("tag", factor) for factor in ("image", "imageID")),
        *(("envFrom", factor) for factor in ("envFrom", "env:GAIN", "env:*")),
        ("key reference", "env:GAIN"),
        *(("ConfigMap volume", factor) for factor in ("config:/config", "volume:config")),
        *(("claim", factor) for factor in ("code:/app", "volume:code")),
    ],
)
def test_an_ignored_factor_is_not_observed(world, way, factor):
    world.apply_cache(key={"ignore": [factor]})
    world.run(1)
    first = ship(world, way, 1)
    finished(world, way)
    ship(world, way, 2)
    assert finished(world, way) == (first, "hit")


def test_ranks_on_a_tag_get_their_graphs_together_and_none_after_it_has_moved(world):
    def run_the_job(name):
        job = Job(world, name, probe=False, container=TAG, traces="none", ends_after=8).run()
        return {result for pod in job.pods.values() for result in pod.results}

    for day, (version, how) in enumerate([(1, "built"), (1, "hit"), (2, "built"), (2, "hit"), (1, "hit")]):
        graph = ship(world, "tag", version)
        assert run_the_job(f"day{day}-") == {(graph, how)}


def test_a_short_job_saves_its_graph_although_its_kubelet_is_slow_to_tell_of_it(world):
    job = world.start("job", containers=[TAG], traces="none", ends_after=2)
    job.status_lag = 10
    world.until(lambda: job.has_ended)
    assert start(world, "tag").results == [(world.image_id, "hit")]


@pytest.mark.parametrize(
    ("reason", "image_id"), [("", ""), ("ContainerCreating", ""), ("CrashLoopBackOff", "sha256:1")]
)
def test_the_image_of_a_container_that_is_being_made_is_not_told_as_the_last_attempts(world, reason, image_id):
    body = cloned(world.api.get("pods", start(world, "tag").name))
    body["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": reason}}
    assert summarize(PodObject.parse(body)).model.image_id == image_id
