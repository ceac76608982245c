"""Seeded storms of crashes, restarts, lag and lost messages. To replay one: pytest -k 'NAME and SEED'."""

import itertools
import time

import pytest

from compilecache.support.threads import Task
from tests.simulation.kubelet import POISON
from tests.simulation.world import new_world

SEEDS = pytest.mark.parametrize("seed", range(20))


def storm(world, seconds, also=()):
    chance = world.random

    def restart_a_replica():
        chance.choice([world.crash, world.stop])(chance.choice(world.operators))
        world.start_operator()

    def restart_a_sidecar():
        for pod in chance.sample(world.pods, min(1, len(world.pods))):
            if pod.sidecar and not pod.has_ended:
                pod.restart_sidecar()

    faults = [
        restart_a_replica,
        restart_a_sidecar,
        world.api.compact,
        lambda: setattr(chance.choice(world.operators).connection, "is_cut", chance.random() < 0.3),
        lambda: setattr(chance.choice(world.operators).connection, "lag", chance.choice([0, 0, 1, 8])),
        lambda: setattr(world, "replicas_are_apart", chance.random() < 0.3),
        lambda: setattr(world, "loss", chance.choice([0, 0.05, 0.3])),
        *also,
    ]
    for _ in range(seconds):
        if chance.random() < 0.2:
            chance.choice(faults)()
        world.run(1)
        assert sum(operator.replica.leads for operator in world.operators) <= 1
    world.loss, world.replicas_are_apart, world.has_outage = 0, False, False
    for operator in world.operators:
        operator.connection.is_cut, operator.connection.lag = False, 0


def starter(world, prefix, most, **model):
    def start():
        if sum(pod.name.startswith(prefix) for pod in world.pods) < most:
            world.start(f"{prefix}{len(world.api.history)}", **model)

    return start


def assert_the_status_is_true(world):
    starts = [pod.loaded.status for pod in world.pods if pod.loaded]
    counts = world.status.pods
    assert (counts.warm, counts.cold) == (starts.count("loaded"), starts.count("miss"))
    assert world.status.silent_sidecars is None


@SEEDS
def test_a_good_cache_on_which_pods_have_served_is_never_touched(world, seed):
    probe = seed % 2 == 0
    world.start("writer", probe, kernels=("a", "rare"))
    world.until(world.stored)
    for number in range(3):
        world.start(f"served{number}", probe)
    world.run(30)

    def outage():
        world.has_outage = not world.has_outage and world.random.random() < 0.5

    storm(world, 300, [outage, starter(world, "new", 3, probe=probe)])
    world.until(lambda: all(pod.is_ready for pod in world.pods))
    world.run(90)
    assert world.stored() == [(1, ["a", "rare"])]
    assert_the_status_is_true(world)


@SEEDS
def test_replicas_with_a_probe_restart_warm_after_an_outage_of_any_length(world, seed):
    world.start("writer", probe=True)
    world.until(world.stored)
    served = [world.start(f"served{number}", probe=True) for number in range(3)]
    world.run(30)
    begins = world.random.uniform(0, 100)
    for delay, has_outage in ((begins, True), (begins + world.random.uniform(2, 200), False)):
        world.clock.loop.call_later(delay, setattr, world, "has_outage", has_outage)
    storm(world, 300, [starter(world, "new", 3, probe=True)])
    world.until(lambda: all(pod.is_ready for pod in world.pods))
    assert all(len(pod.attempts) > 1 for pod in served)
    assert not any(built for pod in served for built in pod.attempts)


@SEEDS
def test_a_poisoned_cache_heals_and_stays_healed(world, seed):
    probe = seed % 2 == 0
    world.start("writer", probe, kernels=("a", POISON))
    world.until(world.stored)
    storm(world, 200, [starter(world, "victim", 4, probe=probe)])
    for name in ("late", "later", "last"):
        world.until(lambda: world.leader and all(pod.attempts[-1:] not in ([], [None]) for pod in world.pods), 1800)
        world.run(60)
        pod = world.start(name, probe)
    world.pods[0].delete()
    world.run(90)
    assert (world.stored(), pod.attempts) == ([(2, ["a"])], [[]])
    assert_the_status_is_true(world)


@SEEDS
def test_every_ready_pod_publishes_and_each_save_is_told_at_most_once(world, seed):
    compiled = set()

    def compile_a_shape():
        for pod in world.random.sample(world.pods, 1):
            pod.compile(shape := f"shape{len(compiled)}")
            compiled.add(shape)

    for number in range(3):
        world.start(f"model{number}", probe=True, kernels=())
    storm(world, 200, [compile_a_shape] * 3)
    world.run(90)
    assert world.stored() == [(1, sorted(compiled))]
    saves = sum(event == "save" for pod in world.pods for event, _ in pod.log)
    assert 0 < len(world.events("Saved")) <= saves
    assert_the_status_is_true(world)


def test_a_storm_takes_the_same_course_on_a_machine_that_stalls(tmp_path, monkeypatch):
    def history(folder):
        with new_world(tmp_path / folder) as world:
            world.start_operator(), world.start_operator()
            world.until(lambda: world.condition("Ready"))
            world.start("writer", probe=True, kernels=("a", POISON))
            world.until(world.stored)
            storm(world, 200, [starter(world, "victim", 4, probe=True)])
            world.start("late", probe=True)  # The leader may have heard of no cold attempt during the storm.
            world.until(lambda: world.events("CacheKept"))
            return world.api.history

    usual, wait = history("usual"), Task.wait
    with monkeypatch.context() as stalling:
        stalling.setattr(time, "monotonic", itertools.count(step=1000).__next__)
        stalling.setattr(Task, "wait", lambda task, timeout=None: wait(task, timeout and 1e-9))
        stalled = history("stalled")
    assert stalled == usual
