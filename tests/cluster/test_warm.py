"""`compilecache warm` compiles under the key that the real pods will have, and leaves nothing behind."""

import json

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import eventually, run
from hack.testbed.commands import result, start_warming, warm
from hack.testbed.space import PROBE, load_result

UNDER_TRAFFIC = 'echo x > "$TORCHINDUCTOR_CACHE_DIR/ab/traffic"'


def service(name, **spec):
    return manifests.core("Service", name, {"selector": {"app": "model"}, "ports": [{"port": 80}]} | spec)


def addresses(space):
    slices = json.loads(space.kubectl("get", "endpointslices", "-o", "json").stdout)["items"]
    return [endpoint for found in slices for endpoint in found["endpoints"] or ()]


def leftovers(space):
    return space.kubectl("get", "jobs,pods", "-o", "name").stdout.split()


@pytest.fixture
def cached(space):
    space.with_cache()
    space.await_condition("Ready", "True")
    return space


def test_a_scale_from_zero_compiles_nothing_and_a_second_warm_up_returns_early(cached):
    space = cached
    deployment = manifests.workload("Deployment", "model", space.stand_in(PROBE), replicas=0)
    space.apply(deployment)
    [first] = warm(space, deployment, flags=["--exec", UNDER_TRAFFIC])
    assert (first["status"], first["files"], leftovers(space)) == ("warmed", 2, [])

    [again] = warm(space, deployment)
    assert (again["status"], again["keys"], leftovers(space)) == ("warm", first["keys"], [])

    space.kubectl("scale", "deployment/model", "--replicas=2")
    for pod, said in (space.serving("model", 0), space.serving("model", 1)):
        assert (said, load_result(pod)["files"], [load_result(pod)["key"]]) == (["hit a"], 2, first["keys"])
    space.kubectl("rollout", "status", "deployment/model")
    eventually(lambda: space.status()["keys"][0]["workloads"] == ["model"])
    [unchanged] = warm(space, deployment)
    assert "in use" in unchanged["message"]


@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_its_pod_gets_no_traffic_is_not_adopted_and_goes_when_the_command_does(cached, signal):
    space = cached
    deployment = manifests.workload("Deployment", "model", space.stand_in(PROBE), replicas=0)
    space.apply(deployment, service("plain"), service("eager", publishNotReadyAddresses=True))
    process, pid = start_warming(space, deployment, "--exec", "sleep 600", "--orphan-timeout", "30s")
    with process:
        eventually(lambda: space.cluster.items("pods", space.name)[0]["status"]["containerStatuses"][0]["ready"])
        [pod] = space.cluster.items("pods", space.name)
        assert ([owner["kind"] for owner in pod["metadata"]["ownerReferences"]], addresses(space)) == (["Job"], [])
        run(*space.cluster.prefix, "sh", "-c", f"kill -{signal} {pid}")
    if signal == "INT":
        assert (process.returncode, leftovers(space)) == (130, [])
    eventually(lambda: leftovers(space) == [], 180, interval=2)


def test_a_model_that_fails_gives_its_log_and_one_that_hangs_times_out(cached):
    space = cached
    failing = space.stand_in(PROBE | {"command": ["sh", "-c", "echo out of memory; exit 3"]})
    [failed] = warm(space, manifests.workload("Deployment", "failing", failing))
    assert (failed["status"], "status 3" in failed["message"], failed["log"]) == ("failed", True, ["out of memory"])

    unstartable = manifests.workload("Deployment", "absent", space.stand_in(PROBE | {"command": ["/absent"]}))
    answer = result(space, "warm", "-f", "-", stdin=json.dumps(unstartable))
    assert (answer["stderr"].count("trying once more"), "/absent" in answer["warm_ups"][0]["log"][0]) == (1, True)

    elsewhere = space.stand_in(ONCE=1, TORCHINDUCTOR_CACHE_DIR="/dev/shm")
    [useless] = warm(space, manifests.workload("Job", "useless", elsewhere))
    assert (useless["status"], "sets TORCHINDUCTOR_CACHE_DIR" in useless["message"]) == ("failed", True)

    nowhere = space.stand_in(PROBE, {"nodeSelector": {"pool": "none"}})
    [late] = warm(space, manifests.workload("Deployment", "late", nowhere), flags=["--timeout", "3s"])
    assert (late["message"].startswith("timed out after 3s, while waiting for"), leftovers(space)) == (True, [])


@pytest.mark.usefixtures("local_only")
def test_each_node_selector_gets_a_warm_up_and_a_stateful_sets_claim_a_stand_in(cached):
    space = cached
    model = space.stand_in(PROBE | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]})
    for name in ("warm", "real"):
        space.volume(name, "ReadWriteOnce", storageClassName=f"{space.name}-data")
    claims = [{"metadata": {"name": "data"}, "spec": manifests.claim_spec(f"{space.name}-data", "ReadWriteOnce")}]
    workload = manifests.workload("StatefulSet", "model", model, volumeClaimTemplates=claims)
    selectors = [f"--node-selector=kubernetes.io/hostname={node}" for node in ("node2", "nowhere")]
    assert [each["status"] for each in warm(space, workload, flags=[*selectors, "--dry-run"])] == ["planned"] * 2

    [outcome] = warm(space, workload, flags=selectors[:1])
    space.apply(workload)
    pod, said = space.serving("model")
    assert (said, [load_result(pod)["key"]]) == (["hit a"], outcome["keys"])


def test_an_indexed_job_is_warmed_whole_with_the_service_that_joins_it(cached):
    space = cached
    ranks = space.stand_in(pod={"subdomain": "group"}, ONCE=1, KERNELS="shared")
    job = manifests.workload("Job", "group", ranks, completionMode="Indexed", completions=2, parallelism=2)
    peers = service("group", clusterIP="None", selector={"job-name": "group"})
    [outcome] = warm(space, peers, job)
    assert (outcome["status"], len(set(outcome["keys"])), leftovers(space)) == ("warmed", 2, []), outcome
    assert space.cluster.items("services", space.name) == []

    space.apply(peers, job)
    real = [space.serving("group", index) for index in (0, 1)]
    assert sorted((load_result(pod)["key"], said) for pod, said in real) == [
        (key, ["hit shared"]) for key in sorted(outcome["keys"])
    ]
    [clash] = warm(space, peers, job)
    assert ("already exists" in clash["message"], "job.batch/group" in leftovers(space)) == (True, True)


def test_what_would_not_get_the_real_pods_key_is_refused_with_the_reason(cached):
    space = cached
    ranked = space.stand_in({"command": ["sh", "-c", "serve --rank ${HOSTNAME##*-}"]})
    sandboxed = space.stand_in({"resources": {"limits": {"nvidia.com/gpu": 1}}})
    outcomes = warm(
        space,
        manifests.workload("StatefulSet", "ranked", ranked),
        manifests.workload("Deployment", "partitioned", sandboxed),
        manifests.workload("Deployment", "lost", space.stand_in(), cache="absent"),
        flags=["--node-selector=nvidia.com/mig.config=all-1g"],
    )
    salted = warm(space, manifests.compile_cache(key={"salt": "2"}), manifests.workload("Job", "job", space.stand_in()))
    causes = ["ranks of a group", "differ from the real pods in: the device", "no CompileCache absent", "change key"]
    for outcome, cause in zip(outcomes + salted, causes, strict=True):
        assert (outcome["status"], cause in outcome["message"]) == ("refused", True), outcome
    assert leftovers(space) == []


def test_the_helm_hook_compiles_before_the_release_has_a_pod(cached):
    space, hook_image = cached, cached.cluster.agent_image.replace("-agent:", "-operator:")
    model = space.stand_in(PROBE)["containers"][0] | {"args": None, "resources": None}
    model["readinessProbe"] = model["readinessProbe"] | {"httpGet": None}
    values = {"cache": manifests.NAME, "replicas": 1, "model": model, "warm": {"image": hook_image}}
    helm = (*space.cluster.prefix, "helm", "--kube-context", space.cluster.context, "--namespace", space.name)
    run(*helm, "install", "model", "examples/warm-hook", "--values", "-", stdin=json.dumps(values))
    assert space.serving("model")[1] == ["hit a"]
    assert space.kubectl("get", "jobs,roles", "-o", "name").stdout == ""
