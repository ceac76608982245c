"""Hard links, holes, very long paths, involved patterns, and very many files."""

import os
import re

from hypothesis import given, strategies

from compilecache.engine import root
from compilecache.engine.life_cycle import LifeCycle
from compilecache.engine.save.publishing import Phase, WorkloadState
from compilecache.frameworks import patterns
from compilecache.support.clock import Clock
from tests.helpers import as_if_at_once, kernels, noise, paths, snapshot


def on_disk(root):
    return sum({(info := path.lstat()).st_ino: info.st_blocks * 512 for path in paths(root)}.values())


def test_hard_links_and_holes_take_no_more_room_than_they_did(fleet):
    pod = fleet.pod({"mine/first": noise(5 << 20), "mine/twin": noise(5 << 20), "mine/z/": None})
    for n in range(10):
        os.link(pod.root / "mine/first", pod.root / f"mine/z/link-{n}")
    with open(pod.root / "mine/holes", "wb") as file:
        for offset in (5000, 9 << 20):
            file.seek(offset)
            file.write(b"data")
        file.truncate(40 << 20)
    pod.save()
    warm = fleet.warm_pod()
    assert (snapshot(warm.root), on_disk(warm.root) < 1.1 * on_disk(pod.root)) == (snapshot(pod.root), True)
    assert [(warm.root / "mine" / name).stat().st_nlink for name in ("first", "twin")] == [11, 1]
    assert warm.save().status == "skipped"

    as_if_at_once(fleet, [kernels(n, 1, 8 << 20) for n in range(2)] * 3)
    warm.write(kernels("more")).save()
    assert (len(fleet.layers), (fleet.warm_pod().root / "mine/first").stat().st_nlink) == (1, 11)


def test_a_path_that_only_just_fitted_costs_no_other_file(fleet):
    pod = fleet.pod(kernels("a"))
    folder = "mine" + "/".join([""] + ["d" * 200] * 19)
    name = "f" * (4090 - len(f"{pod.root}/{folder}/"))
    assert pod.write({f"{folder}/{name}": "x"}).save().files == 4
    assert fleet.warm_pod().files == kernels("a")


def test_a_pattern_with_many_wildcards_is_not_left_to_a_regex(fleet):
    pod = fleet.pod({f"mine/{'a' * 200}": "kept", f"mine/{'a' * 200}b": "left"}, exclude=("*a" * 30 + "*b",))
    assert pod.save().files == 1


@given(
    strategies.lists(strategies.sampled_from(["a", "b", "/", "*", "**", "**/", "?", "{a,ab,}"]), max_size=7),
    strategies.text("ab/", max_size=8),
)
def test_step_by_step_a_pattern_matches_what_its_regex_does(parts, text):
    pattern, text = "".join(parts), text.encode()
    expected = re.fullmatch(b"(?:%s)/?" % patterns.regex_of(pattern), text, re.S)
    assert patterns.matches_step_by_step(pattern, text) == bool(expected)


class CostlyScans(Clock):
    """Each scan takes three seconds, as one of 200,000 files does."""

    def __init__(self):
        self.passed = self.scans = 0

    def now(self):
        return super().now() + self.passed

    def monotonic(self):
        return self.passed

    def cpu_time(self):
        return 3 * self.scans


def test_in_a_huge_root_a_new_file_is_noticed_within_half_a_minute_and_an_idle_one_is_rarely_scanned(
    fleet, monkeypatch
):
    def counted_scan(*arguments, scan=root.scan):
        clock.scans += 1
        return scan(*arguments)

    def seconds_until_saved(at_most):
        started = clock.passed
        while clock.passed < started + at_most:
            clock.passed += life.interval
            if (
                life.is_save_due(WorkloadState.WORKS, Phase.RUNNING)
                and life.save(WorkloadState.WORKS, Phase.RUNNING).files
            ):
                break
        return clock.passed - started

    monkeypatch.setattr(root, "scan", counted_scan)
    pod = fleet.pod(kernels("a"), clock=(clock := CostlyScans()))
    for folder in (pod.root, pod.root / "inductor", pod.root / "inductor/ab"):
        os.utime(folder, (1, 1))  # Or a new file might fall into the same tick of the kernel's clock.
    life = LifeCycle(pod.cache)
    seconds_until_saved(60)
    before = clock.scans
    seconds_until_saved(3600)
    assert 3 * (clock.scans - before) < 0.01 * 3600
    pod.write(kernels("new", 1))
    assert seconds_until_saved(600) <= 30
