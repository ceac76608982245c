"""What the webhook missed while the operator was down is found, cheaply, and never in an admission's way."""

from hack.testbed import manifests

MISSED = 1500


def requests_in(world, seconds):
    since = world.clock.monotonic()
    world.run(seconds)
    return [request for request in world.api.requests if request.at > since]


def test_a_crowd_of_missed_pods_neither_delays_a_replica_nor_is_fetched_over_and_over(bare_world):
    world = bare_world
    for number in range(MISSED):
        world.admit(f"missed{number}")
    operator = world.start_operator()
    assert world.until(lambda: operator.replica.cluster.can_admit) == 1
    assert world.until(lambda: world.status.pods.not_injected_reasons == {"WebhookMissed": MISSED}) < 10
    world.until(lambda: len(world.events("WebhookMissed")) == MISSED)
    assert len([request for request in requests_in(world, 60) if request.plural != "leases"]) <= 90
    assert not [request for request in world.api.requests if request.plural == "pods" and request.name]


def test_missed_pods_and_workloads_degrade_the_cache_until_they_are_mended_whoever_leads(bare_world):
    world = bare_world
    pod, finished = world.admit("missed"), world.admit("finished")
    world.api.put("pods", finished | {"status": {"phase": "Succeeded"}})
    world.api.put("deployments", manifests.workload("Deployment", "unseen", pod["spec"]))
    world.start_operator(), world.start_operator()
    world.until(lambda: world.status.missed_workloads)
    degraded = world.condition("Degraded")
    assert "1 pod started without the cache (WebhookMissed): missed." in degraded.message
    assert "of Deployment unseen. Remove the annotation and add it again" in degraded.message
    assert world.status.pods.not_injected == 2

    world.crash(world.leader)
    assert not [request for request in requests_in(world, 60) if request.method == "PUT" and request.name == "cache"]

    world.api.delete("pods", "missed")
    world.api.delete("deployments", "unseen")
    assert world.until(lambda: world.condition("Degraded").status == "False") < 15


def test_a_sweep_that_keeps_failing_does_not_hold_the_status_up(bare_world):
    world = bare_world
    world.admit("missed")
    first = world.start_operator()
    world.until(lambda: world.status.pods.not_injected)
    world.stop(first)
    world.start_operator().connection.forbidden.add("deployments")
    world.until(lambda: world.leader)
    world.start("model")
    assert world.until(lambda: world.status.pods.cold) < 5
    assert (world.status.pods.not_injected, world.condition("Degraded").reason) == (1, "WebhookMissed")
    world.api.delete("pods", "missed")
    assert world.until(lambda: world.condition("Degraded").status == "False") < 40

    world.api.delete("compilecaches", "cache")
    world.run(5)
    assert not [request for request in requests_in(world, 60) if request.plural == "deployments"]


def test_many_namespaces_with_missed_pods_keep_to_one_budget(world):
    for number in range(60):
        world.api.put("compilecaches", manifests.compile_cache(), f"team{number}")
        world.api.put("pods", manifests.pod("missed", {"containers": []}), f"team{number}")
    world.run(300)
    assert len(requests_in(world, 300)) / 300 < 3
    assert all(
        cache["status"]["pods"]["notInjected"]
        for (space, _), cache in world.api.objects["compilecaches"].items()
        if space != "ns"
    )
