"""What goes uncached is said, and what an upgrade has made harmless costs no start."""

import pytest

from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.sidecar_log import SidecarLog
from compilecache.cli.commands.explain.pod import explanation
from compilecache.keys.key import Key
from compilecache.kube.kinds import PodObject
from hack.testbed import manifests
from tests.layouts import GENERATED, triton_kernel
from tests.simulation.world import PROBE


def explained(world, pod):
    cache = CompileCache.parse(world.api.get("compilecaches", manifests.NAME))
    body, log = world.api.get("pods", pod.name), SidecarLog.parse(b"\n".join(pod.output).decode())
    return dict(explanation(PodObject.parse(body), cache, [], log))


def test_a_ready_pod_that_has_written_nothing_is_named_until_it_does(world):
    pod = world.start("idle", probe=True, kernels=())
    world.run(40)
    assert world.condition("Degraded").status == "False"
    world.until(lambda: world.condition("Degraded").reason == "NotCached")
    assert "written nothing" in explained(world, pod)["Not cached"]
    assert len(world.events("NotCached")) == 1
    pod.compile("late")
    world.until(lambda: world.condition("Degraded").status == "False", within=30)
    assert "Not cached" not in explained(world, pod)


@pytest.mark.parametrize(
    "files", [{"tmp/torchinductor_root/fxgraph/ab/c/entry": "graph"}, triton_kernel("triton/AAA", name=GENERATED)]
)
def test_so_is_a_job_whose_library_has_unset_inductors_variable(world, files):
    pod = world.start("tuner", kernels=(), ends_after=5)
    world.run(2)
    for name, content in files.items():
        pod.write(name, content)
    world.until(lambda: world.events("NotCached"), within=30)
    assert "changes TORCHINDUCTOR_CACHE_DIR" in explained(world, pod)["Not cached"]


def test_and_at_once_a_pod_that_starts_its_ranks_through_sshd(world):
    pod = world.start("worker", containers=[{"command": ["/usr/sbin/sshd", "-De"]}])
    world.run(5)
    assert "what sshd starts" in world.condition("Degraded").message
    assert "what sshd starts" in explained(world, pod)["Not cached"]


def run_with(world, name, **variables):
    env = [{"name": variable, "value": value} for variable, value in variables.items()]
    pod = world.start(name, containers=[PROBE | {"env": env}], traces="code")
    world.run(20)
    pod.delete()
    world.run(2)
    return pod.results[-1][1]


@pytest.mark.parametrize(("variable", "is_named"), [("CHART_JOB_ID", True), ("MODEL_NAME", False), ("TP_SIZE", False)])
def test_a_factor_in_which_the_keys_keep_differing_is_named_with_the_line_that_ignores_it(world, variable, is_named):
    for number in range(4):
        assert world.status.changing_factors == ()
        run_with(world, f"job-{number}", **{variable: str(number)})
    advice = [each.message for each in world.status.changing_factors]
    assert [f'key: {{ignore: ["env:{variable}"]}}' in message for message in advice] == [True] * is_named
    world.apply_cache(key={"ignore": [f"env:{variable}"]})
    world.run(3)
    assert world.status.changing_factors == ()
    assert [run_with(world, f"job-{number}", **{variable: str(number)}) for number in (4, 5)][-1] == "hit"


@pytest.mark.parametrize(("more", "expected"), [({}, "hit"), ({"env:SCALE": "2"}, "built")])
def test_a_key_that_was_stored_with_what_is_now_harmless_is_restored_whole(world, more, expected):
    def as_the_release_made_it(cache):
        own = dict(cache.key.factors)
        own["volume:staging-weights"] = own.pop("volume:/weights")
        return Key(own | {"env:NCCL_DEBUG": "1f0e"} | more)

    def start(name):
        mounts, env = [{"name": "staging-weights", "mountPath": "/weights"}], [{"name": "NCCL_DEBUG", "value": "INFO"}]
        volumes = [{"name": "staging-weights", "secret": {"secretName": "weights"}}]
        return world.start(name, containers=[PROBE | {"env": env, "volumeMounts": mounts}], volumes=volumes, traces="x")

    start("before").changes["key"] = as_the_release_made_it
    world.run(20)
    after = start("after")
    world.run(5)
    assert after.results[-1][1] == expected


@pytest.mark.parametrize(("role", "is_named"), [("worker", True), ("launcher", False)])
def test_a_rank_that_has_written_nothing_is_named_unless_it_only_directs_the_others(world, role, is_named):
    labels = {"training.kubeflow.org/job-name": "job", "training.kubeflow.org/replica-type": role}
    pod = world.start("rank", probe=True, labels=labels, kernels=())
    world.run(5)
    pod.write("python_bytecode/usr/lib/os.cpython-312.pyc", "no compile's result")
    world.run(300)
    assert bool(world.events("NotCached")) == is_named


def test_inductor_is_not_missed_where_it_is_not_to_be_cached(world):
    world.apply_cache(frameworks=["triton"])
    world.run(2)
    pod = world.start("tuner", kernels=(), ends_after=5)
    world.run(2)
    for name, content in triton_kernel("triton/AAA", name=GENERATED).items():
        pod.write(name, content)
    world.run(30)
    assert (len(world.events("Saved")), world.events("NotCached")) == (1, [])


@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p /run/sshd; sshd && vllm serve m",
        "vllm serve /checkpoints/maxtext-export",
        "torchrun -m verl.trainer.fsdp_sft_trainer",
        "python -m verl.trainer.main_ppo actor_rollout_ref.rollout.name=sglang",
    ],
)
def test_a_command_that_only_mentions_such_a_set_up_is_not_named(world, script):
    world.admit("model", [{"command": ["sh", "-c", script]}])
    world.run(5)
    assert world.condition("Degraded").status == "False"
