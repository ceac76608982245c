"""What could make ranks wait for each other goes to all of them, or to none."""

import pytest

from compilecache.engine import ranks
from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.protocol.settings import Retention
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import prune
from tests.engine.ranks.job import (
    FROM_PROCESS_0,
    HOUR,
    KERNELS,
    SPEC,
    graphs,
    key,
    run,
    start,
    wait,
    with_graphs,
)
from tests.helpers import Faulty, damage, kernels, new_signing_key


def test_graphs_never_cross_ranks_or_reach_a_group_by_inheritance(fleet):
    fleet.pod(KERNELS | graphs(0), key=Key(SPEC)).save()
    assert start(fleet, [key(0)], inherit_graphs=True)[0].files.keys() == KERNELS.keys()


@pytest.mark.parametrize("lost", range(3))
@pytest.mark.parametrize("job", ["monday", "tuesday"])
def test_if_one_rank_saved_no_graphs_none_gets_any_until_it_has(fleet, keys, lost, job):
    for number, pod in enumerate(start(fleet, keys)):
        pod.write(KERNELS | (graphs(number) if number != lost else {})).save()
    wait(fleet, 1)
    pods = start(fleet, keys, job)
    assert with_graphs(pods) == [False] * 3
    assert all(KERNELS.keys() <= pod.files.keys() for pod in pods)
    assert pods[lost - 1].loaded.message.endswith("no rank gets its graphs, since they are not saved for 1 of 3")
    wait(fleet, 1)
    run(fleet, keys, job)
    assert with_graphs(start(fleet, keys, job)) == [True] * 3


def test_a_rank_that_has_started_without_graphs_holds_none_back_unless_it_fails_to_save_some(fleet, keys):
    def full(operation, *_):
        if operation == "put":
            raise CacheError(ErrorReason.STORE_FULL, "no room")

    launcher, *workers = start(fleet, keys)
    ranks.record_if_without_graphs(launcher.cache)
    for number, pod in enumerate(workers, 1):
        pod.write(graphs(number)).save()
    assert with_graphs(start(fleet, keys)) == [False, True, True]
    assert launcher.write(graphs(0)).using(backend=Faulty(launcher.cache.backend, full)).save().status == "error"
    assert with_graphs(start(fleet, keys)) == [False] * 3


def test_a_rollback_gives_all_ranks_the_same_answer_and_then_their_graphs(fleet, keys):
    run(fleet, keys)
    start(fleet, [Key(each.factors | {"image": "broken"}) for each in keys])
    wait(fleet, 1)
    assert with_graphs(start(fleet, keys)) == [False] * 3
    wait(fleet, 1)
    assert with_graphs(start(fleet, keys)) == [True] * 3


def test_kernels_that_do_not_fit_beside_the_other_ranks_cost_no_rank_its_graphs(fleet):
    keys = [key(0), key(1)]
    pods = start(fleet, keys, size_cap=6000)
    results = [pod.write(kernels(number, 4, 1000) | graphs(number)).save() for number, pod in enumerate(pods)]
    assert [result.reason for result in results] == ["", "TooLarge"]
    assert with_graphs(start(fleet, keys, size_cap=6000)) == [True, True]


def test_when_layers_come_to_need_a_signature_all_ranks_must_save_again(fleet, keys, tmp_path):
    run(fleet, keys)
    keyring = Keyring(new_signing_key(tmp_path)[0])
    for number, pod in enumerate(start(fleet, keys, keyring=keyring)[:2]):
        pod.write(graphs(number)).save()
    assert with_graphs(start(fleet, keys, keyring=keyring)) == [False] * 3


@pytest.mark.parametrize("jobs_in_between", [0, 1])
def test_graphs_that_arrive_while_a_job_starts_are_too_late_for_all_of_it(fleet, keys, jobs_in_between):
    earlier = start(fleet, keys)
    wait(fleet, 1)
    pods = start(fleet, keys[:1], "tuesday")
    wait(fleet, 1)
    for number, pod in enumerate(earlier):
        pod.write(graphs(number)).save()
    wait(fleet, 1)
    start(fleet, keys * jobs_in_between, "another")
    assert with_graphs(pods + start(fleet, keys[1:], "tuesday")) == [False] * 3
    assert with_graphs(start(fleet, keys, "wednesday")) == [True] * 3


def test_a_damaged_layer_of_one_rank_keeps_the_graphs_from_all(fleet, keys):
    run(fleet, keys)
    [layer] = fleet.store.glob(f"keys/*/rank-{keys[1].of_rank.id}.*.layer")
    damage(layer)
    assert start(fleet, keys[1:2])[0].loaded.reason == "LayerDamaged"
    start(fleet, keys[2:])[0].write(kernels("more")).save()  # Another rank's saver leaves the suspicion alone.
    assert with_graphs(start(fleet, keys)) == [False] * 3
    prune(fleet.pod().cache.backend, Keyring(), Retention())
    assert not layer.exists()
    assert with_graphs(start(fleet, keys)) == [False] * 3


def test_ranks_keep_their_graphs_while_some_nodes_have_a_newer_driver(fleet):
    keys = [key(0), key(1)]
    run(fleet, keys)[1].write({"cuda/index": "old"}).save()
    pods = start(fleet, [keys[0], key(1, driver="nvidia 580.126.09")])
    assert (with_graphs(pods), "cuda/index" in pods[1].files) == ([True, True], False)
    assert start(fleet, keys)[1].files["cuda/index"] == b"old"


def test_a_rank_that_has_left_the_job_is_forgotten_and_markers_do_not_pile_up(fleet):
    keys = [key(0), key(1)]
    start(fleet, [*keys, key(2)])
    for _ in range(10):
        wait(fleet, 24 * HOUR)
        run(fleet, keys)
    assert with_graphs(start(fleet, keys)) == [True, True]
    assert len(list(fleet.store.glob("keys/*/*.member"))) <= 3 * 2 + 1


def test_what_the_first_release_stored_reaches_each_rank_even_after_another_has_saved(fleet, monkeypatch):
    former = [key(number, cpu="as it was hashed then") for number in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(Key, "in_group", False)  # It stored a rank's key like any other.
        for number, old in enumerate(former):
            fleet.pod(KERNELS | graphs(number) | (FROM_PROCESS_0 if number == 0 else {}), key=old).save()
    pods = []
    for number, old in enumerate(former):
        pods += start(fleet, [key(number)], former_key=old)
        pods[-1].save()
    assert [pod.files.keys() for pod in pods] == [(KERNELS | FROM_PROCESS_0 | graphs(n)).keys() for n in range(2)]


AUTOTUNED = {
    "vllm/flashinfer_autotune_cache/0.6.8/90a/f3/autotune_configs.json": True,
    "sglang/flashinfer/autotune/managed/f3/rank_tp0/v2/e1/entries/a.json": True,
    "sglang/flashinfer/autotune/0.7.2/sm90/f3/rank_tp0.json": True,
    "sglang/flashinfer/autotune/0.10.0/sm90/f3/rank_tp0.json": True,
    "sglang/flashinfer/autotune/0.6.17/sm90/f3/rank_tp0.json": False,
    "flashinfer/.cache/flashinfer/autotune/v2/e1/entries/a.json": False,
}


def test_a_rank_gets_the_autotune_results_that_its_engine_compares_between_ranks(fleet):
    start(fleet, [key(0)])[0].write(dict.fromkeys(AUTOTUNED, "{}")).save()
    own, other = start(fleet, [key(0), key(1)])
    assert ({name: name in own.files for name in AUTOTUNED}, other.files) == (AUTOTUNED, {})


def test_a_ray_head_is_in_no_group_until_a_worker_has_joined_it(fleet):
    head, worker = Key(SPEC | {"rank": "group=head,node-type=head"}), Key(SPEC | {"rank": "node-type=worker"})
    start(fleet, [head])[0].write(dict.fromkeys(AUTOTUNED, "{}") | graphs(0)).save()
    assert start(fleet, [head], "tuesday")[0].files.keys() == AUTOTUNED.keys() | graphs(0).keys()
    start(fleet, [worker], "tuesday")
    assert start(fleet, [head], "tuesday")[0].files.keys() == {name for name, safe in AUTOTUNED.items() if safe}
