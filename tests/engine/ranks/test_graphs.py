"""What could make ranks wait for each other is saved whole, and never loaded beside a model."""

from compilecache.engine.load import Load
from compilecache.keys.key import Key
from tests.engine.ranks.job import (
    FROM_PROCESS_0,
    KERNELS,
    SPEC,
    graphs,
    key,
    run,
    start,
    with_graphs,
)
from tests.helpers import kernels
from tests.layouts import PICKLE


def test_graphs_never_cross_ranks_or_reach_a_group_by_inheritance(fleet):
    fleet.pod(KERNELS | graphs(0), key=Key(SPEC)).save()
    assert start(fleet, [key(0)], inherit_graphs=True)[0].files.keys() == KERNELS.keys()


def test_while_one_graph_is_unfinished_none_is_saved(fleet):
    torn = {"inductor/fxgraph/xy/other/one": PICKLE[:-1]}
    result = fleet.pod(KERNELS | graphs(0) | torn, has_ranks=True).save()
    assert (fleet.warm_pod().files.keys(), "other ranks may" in result.message) == (KERNELS.keys(), True)


def test_kernels_that_do_not_fit_beside_the_other_ranks_cost_no_rank_its_graphs(fleet):
    keys = [key(0), key(1)]
    pods = start(fleet, keys, size_cap=6000)
    results = [pod.write(kernels(number, 4, 1000) | graphs(number)).save() for number, pod in enumerate(pods)]
    assert [result.reason for result in results] == ["", "TooLarge"]
    assert with_graphs(start(fleet, keys, size_cap=6000)) == [True, True]


def test_ranks_keep_their_graphs_while_some_nodes_have_a_newer_driver(fleet):
    keys = [key(0), key(1)]
    run(fleet, keys)[1].write({"cuda/index": "old"}).save()
    pods = start(fleet, [keys[0], key(1, driver="nvidia 580.126.09")])
    assert (with_graphs(pods), "cuda/index" in pods[1].files) == ([True, True], False)
    assert start(fleet, keys)[1].files["cuda/index"] == b"old"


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


def test_beside_its_model_a_rank_gets_only_the_autotune_results_that_its_engine_compares_between_ranks(fleet):
    start(fleet, [key(0)])[0].write(dict.fromkeys(AUTOTUNED, "{}") | graphs(0) | FROM_PROCESS_0).save()
    own, other = pods = [fleet.pod(key=key(number)) for number in range(2)]
    for pod in pods:
        Load(pod.cache, beside_a_model=True).run()
    assert (own.files.keys(), other.files) == ({name for name, is_compared in AUTOTUNED.items() if is_compared}, {})
