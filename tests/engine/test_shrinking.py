"""A key sheds what nobody reads and what is past its cap, and keeps what pods use."""

import os

import pytest

from compilecache.engine.save.publishing import OnContention
from compilecache.store import idleness
from compilecache.store.idleness import IDLE
from compilecache.support.disk import keeps_access_times
from tests.helpers import as_if_at_once, kernels, paths
from tests.layouts import PICKLE

USED = kernels("used", 2, 5000)


@pytest.fixture(autouse=True)
def access_times(tmp_path):
    if not keeps_access_times(bytes(tmp_path)):
        pytest.skip("this disk does not show what was read")


def held(pod):
    """Without reading them."""
    return {str(path.relative_to(pod.root)) for path in paths(pod.root) if path.is_file()}


def read(pod, names):
    for name in names:
        (pod.root / name).read_bytes()
    return pod


def trace_again(fleet, pods, size=5000, reading=USED, **changes):
    """Each pod reads what it needs, and adds a unit that no other will."""
    for _ in range(pods):
        read(fleet.warm_pod(**changes), reading).write(kernels(os.urandom(4).hex(), 1, size)).save()


def test_units_that_go_unread_fall_away_and_those_that_are_read_stay(fleet):
    fleet.pod(USED).save()
    for _ in range(4):
        trace_again(fleet, 20)
        restored = held(fleet.warm_pod())
        assert USED.keys() <= restored
        assert len(restored) < 4 * IDLE


def test_what_is_rarely_read_stays_while_it_is_not_most_of_the_key(fleet):
    fleet.pod(USED | (rare := kernels("rare", 1))).save()
    trace_again(fleet, 4 * IDLE, size=10)
    assert rare.keys() <= held(fleet.warm_pod())


def test_nothing_falls_away_on_a_disk_that_does_not_show_reads(fleet, monkeypatch):
    monkeypatch.setattr("compilecache.engine.save.votes.keeps_access_times", lambda _: False)
    fleet.pod(USED).save()
    trace_again(fleet, 4 * IDLE, reading=())
    assert len(held(fleet.warm_pod())) == len(USED) + 4 * IDLE


def test_a_running_pod_does_not_put_a_dropped_unit_back_but_one_that_compiles_it_does(fleet):
    fleet.pod(USED | (large := kernels("large", 1, 100_000))).save()
    running = fleet.warm_pod()
    trace_again(fleet, 3 * IDLE)
    assert running.save().status == "skipped"
    pod = fleet.warm_pod()
    assert large.keys().isdisjoint(held(pod))
    pod.write(large).save()
    trace_again(fleet, 3 * IDLE, reading=USED | large)
    assert large.keys() <= held(fleet.warm_pod())


def test_a_pod_that_publishes_while_it_starts_votes_only_at_its_end_and_once(fleet):
    fleet.pod(USED).save()
    pod = fleet.warm_pod().write(kernels("new"))
    pod.save(is_starting=True, on_contention=OnContention.DEFER)
    assert not pod.cache.key_folder.view().idleness
    for _ in range(2):
        assert read(pod, list(USED)[:1]).save().status == "skipped"
    assert sorted(pod.cache.key_folder.view().idleness.values()) == [-8, 1]


def test_a_key_past_its_cap_gives_what_is_most_used_and_shrinks_back(fleet):
    fleet.pod(USED, size_cap=26_000).save()
    trace_again(fleet, 1, size=10, size_cap=26_000)
    as_if_at_once(fleet, [kernels(name, 3, 5000) for name in "ab"], size_cap=26_000)
    pod = fleet.pod(size_cap=26_000)
    result = pod.load()
    assert (result.status, result.reason, result.bytes // 5000) == ("loaded", "TooLarge", 5)
    assert USED.keys() <= held(pod)

    assert pod.save().reason == "TooLarge"
    assert held(fleet.warm_pod(size_cap=26_000)) == held(pod)
    assert pod.save().reason == ""


def test_a_pod_with_a_smaller_cap_than_the_others_takes_a_part_and_leaves_the_key_alone(fleet):
    as_if_at_once(fleet, parts := [kernels(n, 2, 5000) for n in range(5)])
    everything = {name: content for part in parts for name, content in part.items()}
    pod = fleet.pod(size_cap=12_000)
    assert (pod.load().files, pod.save().reason) == (2, "TooLarge")
    assert fleet.warm_pod().files == everything


def test_pods_that_only_read_keep_a_unit_that_those_who_add_do_not(fleet):
    fleet.pod(large := kernels("large", 1, 100_000)).save()
    for _ in range(4):
        trace_again(fleet, IDLE - 2, size=10, reading=())
        read(fleet.warm_pod(), large).save()
    assert large.keys() <= held(fleet.warm_pod())


def test_a_unit_that_pods_read_only_after_it_was_dropped_comes_back(fleet):
    fleet.pod(large := kernels("large", 1, 100_000)).save()
    pods = [fleet.warm_pod() for _ in range(IDLE + 1)]
    for number, pod in enumerate(pods):
        pod.write(kernels(number, 1)).save()
    assert large.keys().isdisjoint(held(fleet.warm_pod()))
    assert read(pods[0], large).save().files == 1
    assert large.keys() <= held(fleet.warm_pod())


def test_a_key_that_is_full_of_what_nobody_reads_takes_saves_again(fleet):
    fleet.pod(USED | kernels("junk", 1, 5000), size_cap=16_000).save()
    pods = (read(fleet.warm_pod(size_cap=16_000), USED).write(kernels("new", 1, 5000)) for _ in range(IDLE + 1))
    assert [pod.save().reason for pod in pods] == ["TooLarge"] * IDLE + [""]


def test_the_ranks_within_a_pod_get_a_graph_together_or_not_at_all(fleet):
    def graphs(run):
        return {f"vllm/torch_compile_cache/torch_aot_compile/{run}/rank_{n}_0/model": PICKLE for n in range(2)}

    as_if_at_once(fleet, map(graphs, "ab"), size_cap=3 * len(PICKLE))
    (pod := fleet.pod(size_cap=3 * len(PICKLE))).load()
    assert held(pod) in (graphs("a").keys(), graphs("b").keys())


def test_a_dropped_unit_that_the_first_release_has_put_back_is_not_idle():
    assert idleness.score(b"unit", {idleness.id_of(b"unit"): idleness.DROPPED + 1}) == 1
