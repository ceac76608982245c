"""`status`, `explain` of a workload, and `warm` in a labelled namespace."""

import json

import pytest

from compilecache.api import names
from compilecache.cli.main import main
from compilecache.support.objects import timestamp
from hack.testbed import manifests
from tests.simulation.world import IMAGE, PROBE

GPUS = PROBE | {"resources": {"limits": {"nvidia.com/gpu": 8}}}


def uncached(world, name, workload, start, container=GPUS, annotations=(), namespace="ns"):
    began = world.clock.now() - 1000
    metadata = {"name": name, "annotations": dict(annotations), "labels": {"app": workload}}
    metadata["ownerReferences"] = [{"kind": "StatefulSet", "name": workload, "controller": True}]
    status = {
        "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": timestamp(began + start)}],
        "containerStatuses": [{"name": "model", "state": {"running": {"startedAt": timestamp(began)}}}],
    }
    spec = {"containers": [{"name": "model"} | container]}
    world.api.put("pods", {"metadata": metadata, "spec": spec, "status": status}, namespace)


@pytest.fixture
def fleet(world, user):
    for name, ready_after in (("cold", 470), ("warm", 20)):
        world.start(name, containers=[GPUS], labels={"tier": "llm"}, ready_after=ready_after)
        world.run(ready_after + 45)
    return world


def test_status_adds_up_what_was_saved_and_lists_the_uncached_by_their_start(fleet, user, capsys):
    uncached(fleet, "quick-0", "quick", 30, annotations={names.ENABLED: "false"})
    uncached(fleet, "slow-0", "slow", 200, namespace="other")
    uncached(fleet, "slow-1", "slow", 400, namespace="other")
    uncached(fleet, "trainer-0", "trainer", 0, {"resources": GPUS["resources"]}, {names.CACHE: "cache"})
    uncached(fleet, "web-0", "web", 900, PROBE)

    _, shown = user.run("status", "-A")
    [cache] = shown["caches"]
    assert (cache["hit_rate"], cache["seconds_saved"], cache["bytes"]) == (0.5, 450, fleet.status.store.bytes)
    assert shown["total"]["accelerator_hours_saved"] == 1
    assert [tuple(each.values()) for each in shown["uncached"]] == [
        ("other", "slow", 2, 16, 400, "NotOptedIn"),
        ("ns", "quick", 1, 8, 30, "OptedOut"),
        ("ns", "trainer", 1, 8, None, "WebhookMissed"),
    ]
    assert [each["name"] for each in user.run("status")[1]["uncached"]] == ["quick", "trainer"]

    assert main(["status", "-A"]) == 0
    text = capsys.readouterr().out
    assert all(words in text for words in ("50% of 2", "7m30s, 1.0 accelerator-hours", "6m40s"))


def test_explain_counts_a_workloads_pods_and_shows_one_that_was_not_warm(fleet, capsys):
    template = {"spec": {"containers": [{"name": "model"}]}}
    spec = {"selector": {"matchLabels": {"tier": "llm"}}, "template": template}
    metadata = {"name": "llama", "labels": {names.CONTAINER: "model"}}
    fleet.api.put("deployments", {"kind": "Deployment", "metadata": metadata, "spec": spec})
    for kind in ("deploy", "Deployment", "deployments.apps"):
        assert main(["explain", f"{kind}/llama"]) == 0
        summary, warning, pod, *_ = capsys.readouterr().out.splitlines()
        assert summary.endswith("ns/llama: 1 cold, 1 warm")
        assert ("belongs in spec.template" in warning, "ns/cold" in pod) == (True, True)
    assert main(["explain", "deployment/other"]) == 1


def test_explain_finds_the_pods_of_any_other_kind_by_its_name(world, user, capsys):
    uncached(world, "big-0", "big", 10, annotations={names.ENABLED: "false"})
    assert (main(["explain", "rollout/big"]), main(["explain", "rollout/small"])) == (0, 1)
    assert "opted out" in capsys.readouterr().out


@pytest.mark.parametrize("is_live", [True, False])
def test_warm_takes_the_workloads_that_their_namespaces_label_opts_in(world, user, tmp_path, is_live):
    def deployment(name, container):
        template = {"metadata": {}, "spec": {"containers": [{"name": "model", "image": IMAGE} | container]}}
        return {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {"template": template},
        }

    world.api.put("compilecaches", manifests.compile_cache(names.DEFAULT_CACHE, storage={"claimName": manifests.NAME}))
    world.run(5)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns", "labels": {names.ENABLED: "true"}}}
    if is_live:
        world.api.put("namespaces", namespace, namespace="")
    objects = [deployment("llama", GPUS), deployment("web", PROBE), *([] if is_live else [namespace])]
    (tmp_path / "chart.json").write_text(json.dumps(objects))
    _, shown = user.run("warm", "-f", tmp_path / "chart.json")
    assert [(each["workload"], each["status"]) for each in shown["warm_ups"]] == [("Deployment llama", "warmed")]
