"""What a rank's sidecar does for its group."""

import pickle

import pytest

from tests.simulation.world import PROBE

GRAPH = "inductor/fxgraph/xy/fxy/one"


def ray(world, cluster, node_type, probe=False, **model):
    labels = {"ray.io/cluster": cluster, "ray.io/node-type": node_type}
    container = {"args": [node_type]} | (PROBE if probe else {})
    return world.start(f"{cluster}-{node_type}", containers=[container], labels=labels, **model)


@pytest.mark.parametrize("has_a_worker", [False, True])
def test_a_ray_head_shares_live_unless_it_has_a_worker(world, has_a_worker):
    world.apply_cache(liveSharing=True)
    world.run(2)
    one, other = ray(world, "one", "head"), ray(world, "other", "head")
    if has_a_worker:
        ray(world, "other", "worker")
    world.run(5)
    one.compile("shape")
    world.run(60)
    assert other.kernels == (["a"] if has_a_worker else ["a", "shape"])


@pytest.mark.parametrize(("probe", "seconds", "is_warm"), [(True, 60, True), (False, 60, False), (False, 910, True)])
def test_a_rank_without_graphs_holds_the_others_back_until_it_has_started(world, probe, seconds, is_warm):
    head, worker = ray(world, "one", "head", kernels=(), probe=probe), ray(world, "one", "worker")
    world.run(2)
    (graph := worker.root / GRAPH).parent.mkdir(parents=True)
    graph.write_bytes(pickle.dumps("graph"))
    world.run(seconds)
    head.delete(), worker.delete()
    worker = ray(world, "next", "worker")
    world.run(1)
    assert (worker.kernels, (worker.root / GRAPH).exists()) == (["a"], is_warm)
