"""Caches from the model's image: never over a restored file, and not uploaded again."""

from pathlib import Path

from compilecache.agent import seed
from compilecache.agent.clear import remove_caches
from compilecache.agent.root import CacheRoot
from compilecache.api.names import SEED_FOLDER
from tests.helpers import write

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
    seed.plant(pod.cache)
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
    assert (seed.plant(pod.cache), pod.save().status) == (4, "skipped")


def test_a_unit_pattern_keeps_two_pods_versions_of_a_folder_apart(fleet):
    first, second = (
        with_folders_as_units(fleet.pod({"mine/set/index": name, f"mine/set/{name}": name})) for name in "ab"
    )
    first.save(), second.save()
    assert sorted(fleet.warm_pod().files) == ["mine/set/a", "mine/set/index"]
