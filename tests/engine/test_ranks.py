"""The ranks of a job share their kernels, and get their graphs all or none."""

import os

import pytest

from compilecache.agent import ranks
from compilecache.agent.pod.healer import Healer
from compilecache.agent.save import save, tidy
from compilecache.api.agent import Order, PodConfig
from compilecache.api.outcomes import CacheError, Trouble
from compilecache.cache.key import Key, hashed
from compilecache.store.compaction import MAX_LAYERS
from compilecache.store.layer.signing import Keyring
from compilecache.store.retention import Retention
from compilecache.store.upkeep import prune
from tests.helpers import Faulty, Fleet, cli_json, damage, kernels, new_signing_key
from tests.layouts import JAX, PICKLE, rank, triton_kernel

SPEC = {"image": "a", "limit:nvidia.com/gpu": "1", "accelerator": "10de:2330", "driver": "nvidia 580.105.08"}
KERNELS = kernels("k") | triton_kernel("triton/AAA")
FROM_PROCESS_0 = {"jax/jit_f-1-cache": JAX}
LEADER = {"command": "serve", "env:MODEL": "a"}
HOUR = 3600


def key(number, **changes):
    return Key(SPEC | {"rank": f"index={number}", "env:RANK": str(number)} | changes)


def graphs(number):
    return {f"inductor/fxgraph/xy/f{number}/one": PICKLE} | rank("vllm", f"torch_compile_cache/5d1f/rank_{number}_0/a")


def start(fleet, keys, job="monday", **changes):
    pods = [fleet.pod(key=each, job=hashed(job), **changes) for each in keys]
    for pod in pods:
        pod.loaded = pod.load()
    return pods


def run(fleet, keys, job="monday", **changes):
    """Each rank compiles what it lacks, and saves."""
    pods = start(fleet, keys, job, **changes)
    for number, pod in enumerate(pods):
        wanted = KERNELS | graphs(number) | (FROM_PROCESS_0 if number == 0 else {})
        assert not pod.write({name: wanted[name] for name in wanted.keys() - pod.files.keys()}).save().reason
    wait(fleet, 1)
    return pods


def wait(fleet, seconds):
    for path in fleet.store.glob("keys/*/*"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def with_graphs(pods):
    return [graphs(number).keys() <= pod.files.keys() for number, pod in enumerate(pods)]


def stored_bytes(fleet):
    return sum(path.stat().st_size for path in fleet.store.rglob("*") if path.is_file())


@pytest.fixture(params=["one spec", "a leader with its own spec"])
def keys(request):
    return [key(0, **({} if request.param == "one spec" else LEADER)), key(1), key(2)]


def test_each_rank_gets_every_ranks_kernels_and_its_own_graphs(fleet, keys):
    run(fleet, keys)
    for number, pod in enumerate(start(fleet, keys, "tuesday")):
        assert pod.files.keys() == (KERNELS | FROM_PROCESS_0 | graphs(number)).keys()
        assert (pod.loaded.status, pod.loaded.key) == ("loaded", keys[number].of_rank.id)


def test_a_worker_that_never_saves_gets_what_its_leader_did(fleet):
    keys = [key(0, **LEADER), key(1)]
    start(fleet, keys)[0].write(FROM_PROCESS_0).save()
    for other in range(3):  # Nearer than the leader.
        fleet.pod(kernels(other), key=key(1, **{"arg:--x": str(other)}), job=hashed(other)).save()
    [worker] = start(fleet, keys[1:], "tuesday")
    assert FROM_PROCESS_0.keys() <= worker.files.keys()


def test_what_may_depend_on_a_spec_or_a_rank_stays_there(fleet):
    keys = [key(0, **LEADER), key(1), key(2)]
    leader, first, _ = start(fleet, keys)
    leader.write(triton_kernel("triton/BY_HAND") | kernels("any")).save()
    first.write({"mine/a": "a", "cuda/index": "i", "extensions/e/.ninja_log": "x"}).save()
    assert start(fleet, keys)[2].files.keys() == kernels("any").keys()


def test_without_inheritance_each_rank_keeps_its_kernels_to_itself(fleet, keys):
    run(fleet, keys, inherit=False)
    pods = start(fleet, keys, inherit=False)
    assert [FROM_PROCESS_0.keys() <= pod.files.keys() for pod in pods] == [True, False, False]
    assert with_graphs(pods) == [True] * 3


def test_turning_inheritance_off_stops_what_was_shared_before(fleet):
    start(fleet, [key(0)])[0].write(KERNELS).save()
    [pod] = start(fleet, [key(1)], inherit=False)
    assert pod.files == {}
    assert pod.write(KERNELS).save().files == len(KERNELS)


def test_256_ranks_that_save_at_once_store_their_kernels_about_once(fleet, tmp_path):
    files, one = kernels("k", 10, 2000), Fleet(tmp_path, tmp_path / "one")
    start(one, [key(0)])[0].write(files).save()
    sees_no_other = Faulty(fleet.pod().cache.backend, lambda operation, *_: [] if operation == "blobs" else None)
    pods = [fleet.pod(files, key=key(number)) for number in range(256)]
    results = [save(pod.using(backend=sees_no_other).cache) for pod in pods]
    assert len(fleet.layers) == 256
    tidy(pods[0].cache, results[0])
    assert stored_bytes(fleet) <= 1.2 * stored_bytes(one)
    assert files.keys() <= start(fleet, [key(255)])[0].files.keys()


@pytest.mark.parametrize("size", ["env:WORLD_SIZE", "env:LWS_GROUP_SIZE", "arg:--nnodes", "nowhere in the spec"])
def test_a_job_that_grows_builds_no_kernel(fleet, size):
    def job(count):
        return [key(number, **({size: str(count)} if ":" in size else {})) for number in range(count)]

    run(fleet, job(2))
    pods = start(fleet, job(4)[::-1], "tuesday")
    assert [pod.files.keys() for pod in pods] == [(KERNELS | FROM_PROCESS_0).keys()] * 4


def test_a_size_counts_for_a_handwritten_kernel_outside_a_group(fleet):
    fleet.pod(KERNELS, key=Key(SPEC | {"env:WORLD_SIZE": "2"})).save()
    assert fleet.warm_pod(key=Key(SPEC | {"env:WORLD_SIZE": "4"})).files.keys() == kernels("k").keys()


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
            raise CacheError(Trouble.STORE_FULL, "no room")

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


def test_many_groups_that_start_at_once_in_any_order_all_know_their_leader(fleet):
    keys = [key(0, **LEADER), key(1)]
    for _ in range(3):
        wait(fleet, 24 * HOUR)
        workers = [start(fleet, keys[1:], group)[0] for group in range(5)]
        leaders = [start(fleet, keys[:1], group)[0] for group in reversed(range(5))]
        leaders[0].write(FROM_PROCESS_0).save()
    assert [pod.files.keys() for pod in workers] == [FROM_PROCESS_0.keys()] * 5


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


def test_purging_one_ranks_key_purges_its_job_and_running_ranks_put_nothing_back(fleet, keys):
    running = run(fleet, keys)
    fleet.pod(kernels("other")).save()
    assert cli_json("purge", "--store", fleet.store, "--key", running[1].loaded.key)["status"] == "purged"
    for pod in running:
        pod.save()
    assert [pod.files for pod in start(fleet, keys)] == [{}] * 3
    assert fleet.warm_pod().files.keys() == kernels("other").keys()


def test_a_quarantine_by_any_number_of_ranks_replaces_what_the_job_shares_once(fleet, keys):
    run(fleet, keys)
    start(fleet, keys)[1].save()  # Its key has the leader's entry too.
    for pod in start(fleet, keys)[1:]:
        healer = Healer(PodConfig("model", "", {}, 0, 0), pod.cache)
        assert healer.obey(Order.SET_ASIDE, 1)
        assert healer.obey(Order.QUARANTINE, 1)
        pod.write(kernels("cold")).save()
    pods = start(fleet, keys)
    assert [(pod.loaded.generation, pod.files.keys()) for pod in pods] == [(2, kernels("cold").keys())] * 3


def test_when_retention_drops_the_leaders_key_the_workers_go_without_graphs(fleet):
    keys = [key(0, **LEADER), key(1)]
    run(fleet, keys)
    wait(fleet, 48 * HOUR)
    start(fleet, keys[1:])
    backend = fleet.pod().cache.backend
    prune(backend, Keyring(), Retention(max_age=24 * HOUR))
    assert with_graphs(start(fleet, keys[::-1], "tuesday")[::-1]) == [False, False]
    wait(fleet, 31 * 24 * HOUR)
    for _ in range(2):
        prune(backend, Keyring(), Retention(max_age=24 * HOUR))
    assert list(fleet.store.glob("keys/*")) == []


def test_a_ranks_layers_are_compacted_apart_from_the_others(fleet):
    first, _ = run(fleet, [key(0), key(1)])
    for number in range(2 * MAX_LAYERS):
        first.write({f"mine/{number}": "a"} | kernels(number, 1)).save()
    assert len(fleet.layers) <= 2 * MAX_LAYERS + 1
    own, other = start(fleet, [key(0), key(1)])
    assert (own.files, other.files.keys() - first.files.keys()) == (first.files, graphs(1).keys())
    assert not [name for name in other.files if name.startswith("mine/")]


@pytest.mark.parametrize("flags", [(), ("--move",), ("--delete",)])
def test_a_signed_job_is_synced_whole_by_the_key_of_any_rank(fleet, keys, tmp_path, flags):
    private, public = new_signing_key(tmp_path)
    target, trusting = Fleet(tmp_path, tmp_path / "target"), Keyring(trusted=(public,))
    run(fleet, keys, keyring=Keyring(private))
    assert cli_json("sync", fleet.store, target.store, "--key", keys[2].of_rank.id, *flags)["status"] == "synced"
    assert cli_json("verify", "--store", target.store, "--trusted-key", public)["status"] == "verified"
    for number, pod in enumerate(start(target, keys, "tuesday", keyring=trusting, read_only=True)):
        assert pod.files.keys() == (KERNELS | FROM_PROCESS_0 | graphs(number)).keys()


def test_a_sync_brings_back_no_rank_that_has_left(fleet, tmp_path):
    keys, target = [key(0), key(1)], Fleet(tmp_path, tmp_path / "target")
    start(fleet, [*keys, key(2)])
    for _ in range(3):
        wait(fleet, 24 * HOUR)
        run(fleet, keys)
    assert cli_json("sync", fleet.store, target.store)["status"] == "synced"
    assert with_graphs(start(target, keys, read_only=True)) == [True, True]


def test_no_rank_takes_an_unsigned_kernel_from_another(fleet, keys, tmp_path):
    run(fleet, keys)
    assert [pod.files for pod in start(fleet, keys, keyring=Keyring(new_signing_key(tmp_path)[0]))] == [{}] * 3


def test_a_layer_that_is_renamed_to_another_rank_is_refused(fleet):
    keys = [key(0), key(1)]
    run(fleet, keys)
    [layer] = fleet.store.glob(f"keys/*/rank-{keys[0].of_rank.id}.*.layer")
    layer.rename(str(layer).replace(keys[0].of_rank.id, keys[1].of_rank.id))
    [pod] = start(fleet, keys[1:])
    assert (pod.loaded.reason, graphs(0).keys() & pod.files.keys()) == ("LayerDamaged", set())
