"""Caches from the model's image: never over a restored file, and not uploaded again."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from compilecache.agent.live_sharing import LiveSharing
from compilecache.api.names import ROOT, SEED_FOLDER
from compilecache.api.spec import Seed
from compilecache.engine import seed
from compilecache.engine.root import CacheRoot
from compilecache.engine.root.clear import remove_caches
from compilecache.injection.model_image import seed_container
from tests.helpers import contents, noise, write
from tests.layouts import triton_kernel

IMAGE = {
    "mine/one/a": "image",
    "mine/one/b": "image",
    "mine/two/a": "image",
    "mine/link": Path("two"),
    "vllm/assets/x": "download",
}


def with_folders_as_units(pod):
    return pod.using(root=CacheRoot(str(pod.root), (("mine", "*/"),)))


def seeded_pod(fleet):
    pod = with_folders_as_units(fleet.pod())
    write(pod.root / SEED_FOLDER, IMAGE)
    pod.load()
    seed.link_seeds(pod.cache)
    return pod


def test_a_restored_unit_stays_whole_and_only_the_pods_own_work_is_saved(fleet):
    with_folders_as_units(fleet.pod({"mine/one/a": "restored"})).save()
    pod = seeded_pod(fleet)
    assert [path.read_text() for path in (pod.root / "mine/one").iterdir()] == ["restored"]
    assert [(pod.root / name).read_text() for name in ("mine/link/a", "vllm/assets/x")] == ["image", "download"]
    assert pod.save().status == "skipped"
    assert pod.write({"mine/three/a": "own"}).save().files == 1
    assert sorted(fleet.warm_pod().files) == ["mine/one/a", "mine/three/a"]


def test_a_cold_attempt_has_the_seeds_too(fleet):
    pod = seeded_pod(fleet)
    remove_caches(pod.cache.root, keep_folders=True)
    assert (seed.link_seeds(pod.cache), pod.save().status) == (4, "skipped")


def test_init_containers_that_run_again_upload_nothing_and_a_seed_that_was_written_to_does_not_come_back(fleet):
    pod = seeded_pod(fleet)
    assert (seed.link_seeds(pod.cache), pod.save().status) == (0, "skipped")
    (pod.root / "mine/one/a").write_text("damaged")
    remove_caches(pod.cache.root, keep_folders=True)
    seed.link_seeds(pod.cache)
    assert [path.name for path in pod.root.glob("mine/one/*")] + [(pod.root / "mine/two/a").read_text()] == ["image"]


def test_a_planting_that_fails_leaves_no_part_of_a_unit(fleet, monkeypatch):
    def link(source, target, **options):
        if target.endswith(b"one/b"):
            raise OSError(errno.ENOSPC, "full")
        real_link(source, target, **options)

    real_link, pod = os.link, with_folders_as_units(fleet.pod())
    write(pod.root / SEED_FOLDER, IMAGE)
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(OSError, match="full"):
        seed.link_seeds(pod.cache)
    assert list(pod.root.glob("mine/*/*")) == []


def test_what_is_picked_up_does_not_mix_with_a_seed(fleet):
    (pod := fleet.pod()).write({f"{SEED_FOLDER}/{name}": data for name, data in triton_kernel("triton/AAA").items()})
    seed.link_seeds(pod.cache)
    fleet.pod(triton_kernel("triton/AAA") | {"triton/AAA/more": "a peer's"}).save()
    assert (LiveSharing().pick_up(pod.cache).files, (pod.root / "triton/AAA/more").exists()) == (0, False)


def test_the_copy_leaves_out_what_is_missing_or_too_large_and_is_made_once(tmp_path):
    write(tmp_path, {"small one/a": "x", "large/a": noise(1 << 20)})
    seeds = tuple(Seed(source=str(tmp_path / name), to=name[:5]) for name in ("large", "absent", "small one"))
    command = [word.replace(ROOT, str(tmp_path)) for word in seed_container({}, seeds, 500_000, {}, {})["command"]]
    for _ in range(2):
        subprocess.run(command, check=True)
        assert contents(tmp_path / SEED_FOLDER).keys() == {"small/a"}
        write(tmp_path, {"small one/b": "y"})


def test_a_unit_pattern_keeps_two_pods_versions_of_a_folder_apart(fleet):
    first, second = (
        with_folders_as_units(fleet.pod({"mine/set/index": name, f"mine/set/{name}": name})) for name in "ab"
    )
    first.save(), second.save()
    assert sorted(fleet.warm_pod().files) == ["mine/set/a", "mine/set/index"]


def test_a_pod_that_skipped_its_load_saves_what_it_compiled_beside_the_seeds(fleet):
    (pod := fleet.pod()).write({f"{SEED_FOLDER}/mine/seeded": "image"})
    seed.link_seeds(pod.cache)
    assert pod.write({"mine/compiled": "own"}).save().files == 1
