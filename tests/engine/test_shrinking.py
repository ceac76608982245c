"""A key levels off although every pod adds to it, keeps what pods need, and sheds what is past its cap."""

import os

import pytest

from compilecache.agent.live_sharing import LiveSharing
from compilecache.keys.key import Key
from compilecache.store.shedding import LOADED_FOR, STORED_FOR
from tests.helpers import KEY, Fleet, as_if_at_once, cli_json, kernels
from tests.layouts import ELF, PICKLE

USED = kernels("used", 2, 5000)


def run(fleet, pods, needing=USED, **changes):
    """Each pod compiles what it needs and lacks, and a unit that no other will. Returns the former's count."""
    compiled = 0
    for _ in range(pods):
        pod = fleet.warm_pod(**changes)
        lacking = {name: needing[name] for name in needing.keys() - pod.files.keys()}
        pod.write(lacking | kernels(os.urandom(4).hex(), 1, 5000)).save()
        compiled += len(lacking)
    return compiled


def stored_units(fleet):
    return sum(len(layer.units) for layer in fleet.pod().cache.key_folder.view().layers)


def test_a_key_that_every_pod_adds_to_levels_off_and_keeps_what_the_cold_pod_compiled(fleet):
    fleet.pod(USED).save()
    for _ in range(2):
        assert run(fleet, STORED_FOR + 8) == 0
        assert len(fleet.warm_pod().files) == len(USED) + LOADED_FOR
        assert stored_units(fleet) <= len(USED) + STORED_FOR * 5 // 4 + 1


@pytest.mark.parametrize("late", [kernels("late", 1), {"inductor/ab/late.so": ELF}])
def test_what_a_warm_pod_adds_and_others_need_is_compiled_once_more_and_then_stays(fleet, late):
    fleet.pod(USED).save()
    assert run(fleet, 2 * STORED_FOR, needing=USED | late) == 2


def test_rounds_never_fill_the_cap(fleet):
    cap = 60_000  # Ten of them would.
    fleet.pod(USED, size_cap=cap).save()
    assert run(fleet, 20, needing=USED | kernels("late", 1), size_cap=cap) == 2
    pod = fleet.warm_pod(size_cap=cap)
    assert pod.write(kernels("new", 1, 5000)).save().status == "saved"


def test_pods_that_add_nothing_retire_nothing(fleet):
    fleet.pod(USED).save()
    fleet.warm_pod().write(rare := kernels("rare", 1)).save()
    for _ in range(LOADED_FOR + 1):
        fleet.warm_pod().save()
    assert fleet.warm_pod().files == USED | rare


def test_pods_that_run_side_by_side_add_in_one_round_however_many_they_are(fleet):
    fleet.pod(USED).save()
    pods = [fleet.warm_pod() for _ in range(LOADED_FOR + 2)]
    for number, pod in enumerate(pods):
        LiveSharing().pick_up(pod.cache)
        pod.write(kernels(number, 1)).save()
    assert len(fleet.warm_pod().files) == len(USED) + len(pods)


def test_a_running_pod_does_not_put_back_what_was_deleted(fleet):
    fleet.pod(USED).save()
    running = fleet.warm_pod().write(large := kernels("large", 1, 500_000))
    running.save()
    run(fleet, STORED_FOR + 1)
    assert sum(layer.stat().st_size for layer in fleet.layers) < 500_000
    assert running.save().status == "skipped"
    assert large.keys().isdisjoint(fleet.warm_pod().files)


def test_a_copy_of_the_store_goes_on_counting(fleet, tmp_path):
    fleet.pod(USED).save()
    run(fleet, LOADED_FOR - 1)
    cli_json("sync", fleet.store, (copy := Fleet(tmp_path, tmp_path / "copy")).store)
    run(copy, 5)
    assert len(copy.warm_pod().files) == len(USED) + LOADED_FOR


def test_the_kernels_of_ranks_level_off_too_and_their_graphs_stay(fleet):
    rank = Key(KEY.factors | {"rank": "0"})
    fleet.pod(USED, key=rank).save()
    fleet.warm_pod(key=rank).write(graph := {"inductor/fxgraph/ab/late/pickle": PICKLE}).save()
    run(fleet, LOADED_FOR + 4, key=rank)
    files = fleet.warm_pod(key=rank).files
    assert (graph.items() <= files.items(), len(files)) == (True, len(USED) + 1 + LOADED_FOR)


def test_a_key_past_its_cap_gives_what_the_cold_pod_compiled_and_shrinks_back(fleet):
    fleet.pod(USED, size_cap=26_000).save()
    for number, pod in enumerate([fleet.warm_pod(size_cap=26_000) for _ in range(2)]):
        others = [layer for layer in fleet.layers if layer.stat().st_size > 15_000]
        hidden = {layer: layer.rename(fleet.folder / layer.name) for layer in others}
        pod.write(kernels(number, 3, 5000)).save()  # As if at once: it does not see the other's layer.
        for layer, place in hidden.items():
            place.rename(layer)
    pod = fleet.pod(size_cap=26_000)
    result = pod.load()
    assert (result.status, result.reason, result.bytes // 5000) == ("loaded", "TooLarge", 5)
    assert USED.items() <= pod.files.items()
    assert pod.save().reason == "TooLarge"
    assert fleet.warm_pod(size_cap=26_000).files == pod.files
    assert pod.save().reason == ""


def test_a_pod_with_a_smaller_cap_than_the_others_takes_a_part_and_leaves_the_key_alone(fleet):
    as_if_at_once(fleet, parts := [kernels(n, 2, 5000) for n in range(5)])
    everything = {name: content for part in parts for name, content in part.items()}
    pod = fleet.pod(size_cap=12_000)
    assert (pod.load().files, pod.save().reason) == (2, "TooLarge")
    assert fleet.warm_pod().files == everything


def test_the_ranks_within_a_pod_get_a_graph_together_or_not_at_all(fleet):
    def graphs(run):
        return {f"vllm/torch_compile_cache/torch_aot_compile/{run}/rank_{n}_0/model": PICKLE for n in range(2)}

    fleet.pod(graphs("a")).save()
    fleet.warm_pod().write(graphs("b")).save()
    (pod := fleet.pod(size_cap=3 * len(PICKLE))).load()
    assert pod.files == graphs("a")
