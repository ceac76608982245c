"""The ranks of a job share their kernels."""

import pytest

from compilecache.engine.save import run_upkeep, save
from compilecache.keys.key import Key
from tests.engine.ranks.job import (
    FROM_PROCESS_0,
    KERNELS,
    LEADER,
    SPEC,
    graphs,
    key,
    run,
    start,
    with_graphs,
)
from tests.helpers import Faulty, Fleet, kernels
from tests.layouts import triton_kernel


def stored_bytes(fleet):
    return sum(path.stat().st_size for path in fleet.store.rglob("*") if path.is_file())


def test_each_rank_gets_every_ranks_kernels_and_its_own_graphs(fleet, keys):
    run(fleet, keys)
    for number, pod in enumerate(start(fleet, keys)):
        assert pod.files.keys() == (KERNELS | FROM_PROCESS_0 | graphs(number)).keys()
        assert (pod.loaded.status, pod.loaded.key) == ("loaded", keys[number].of_rank.id)


@pytest.mark.parametrize("shared_by_the_release", [False, True])
def test_outside_a_checked_engine_each_rank_keeps_its_own_handwritten_kernel(fleet, shared_by_the_release):
    def constants(pods):
        return [pod.files.get("triton/AAA/add.ptx") for pod in pods]

    keys = [key(0), key(1)]
    if shared_by_the_release:
        run(fleet, keys)
    pods = start(fleet, keys, is_checked_engine=False)
    assert constants(pods) == [None, None]
    for number, pod in enumerate(pods):
        assert pod.write(triton_kernel("triton/AAA") | {"triton/AAA/add.ptx": f"rank {number}"}).save().files
    pods = start(fleet, keys, is_checked_engine=False)
    assert (constants(pods), [pod.save().files for pod in pods]) == ([b"rank 0", b"rank 1"], [0, 0])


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
    run_upkeep(pods[0].cache, results[0])
    assert stored_bytes(fleet) <= 1.2 * stored_bytes(one)
    assert files.keys() <= start(fleet, [key(255)])[0].files.keys()


@pytest.mark.parametrize("size", ["env:WORLD_SIZE", "env:LWS_GROUP_SIZE", "arg:--nnodes", "nowhere in the spec"])
def test_a_job_that_grows_builds_no_kernel(fleet, size):
    def job(count):
        return [key(number, **({size: str(count)} if ":" in size else {})) for number in range(count)]

    run(fleet, job(2))
    pods = start(fleet, job(4)[::-1])
    assert all(pod.files.keys() >= (KERNELS | FROM_PROCESS_0).keys() for pod in pods)


def test_a_size_counts_for_a_handwritten_kernel_outside_a_group(fleet):
    fleet.pod(KERNELS, key=Key(SPEC | {"env:WORLD_SIZE": "2"})).save()
    assert fleet.warm_pod(key=Key(SPEC | {"env:WORLD_SIZE": "4"})).files.keys() == kernels("k").keys()


def test_what_a_rank_lists_does_not_grow_with_the_other_ranks(tmp_path):
    def names_listed(ranks):
        def count(operation, *arguments):
            listed.extend(store.blobs(*arguments) if operation == "blobs" else ())

        fleet, listed = Fleet(tmp_path, tmp_path / str(ranks)), []
        for _ in range(2):
            store = run(fleet, [key(number) for number in range(ranks)])[0].cache.backend
        [pod] = start(fleet, [key(1)], backend=Faulty(store, count))
        assert pod.write({"mine/new": "a"}).save().files == 1
        return len(listed)

    assert names_listed(3) == names_listed(30)
