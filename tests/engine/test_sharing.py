"""Many pods, one store."""

import itertools
import os
import time

from compilecache.protocol.settings import Retention
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import prune
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.helpers import KEY, Fleet, forked, kernels, noise
from tests.layouts import JAX


def test_eight_pods_saving_at_once_give_the_ninth_the_union(fleet):
    own = [kernels("shared") | kernels(f"pod{n}") for n in range(8)]
    pods = [fleet.pod(files) for files in own]

    def save(pod):
        assert pod.save().status == "saved"

    assert [wait() for wait in [forked(lambda pod=pod: save(pod)) for pod in pods]] == [0] * 8
    assert fleet.warm_pod().files == {name: content for files in own for name, content in files.items()}


def test_a_warm_pod_that_compiled_nothing_writes_no_layer(fleet):
    fleet.pod(kernels("a") | {"jax/f-cache": JAX, "jax/f-atime": "1"}).save()
    before, pod = fleet.layers, fleet.warm_pod()
    os.utime(pod.root / "inductor/ab/a-0.py")
    pod.write({"jax/f-atime": "2", "inductor/locks/x.lock": "", "triton/": None})
    assert pod.save().status == "skipped"
    assert fleet.layers == before


def test_fifty_cold_pods_that_miss_each_other_leave_about_one_copy(fleet):
    def compiled(n):  # Inductor gives one graph a new name in every cold run.
        return kernels("a", 5, 20_000) | {f"inductor/fxgraph/ab/graph/{n}": noise(80_000, n)}

    fleet.store.joinpath("keys", KEY.id).mkdir(parents=True)
    for n in range(49):
        alone = Fleet(fleet.folder, fleet.folder / f"store{n}")
        alone.pod(compiled(n)).save()
        [layer] = alone.layers
        one_copy = layer.stat().st_size
        layer.rename(fleet.store / "keys" / KEY.id / layer.name)
    fleet.pod(compiled(49) | kernels("last", 1)).save()
    assert sum(layer.stat().st_size for layer in fleet.layers) < 1.05 * one_copy
    assert len(fleet.warm_pod().files) == 7


def test_layers_stay_bounded_and_a_large_one_is_not_rewritten(fleet):
    pod = fleet.pod(kernels("large", 20, 100_000))
    pod.save()
    [large] = fleet.layers
    for n in range(30):
        pod.write(kernels(f"small{n}")).save()
        assert len(fleet.layers) <= MAX_LAYERS
    assert large in fleet.layers
    assert fleet.warm_pod().files == pod.files


def test_a_changed_unit_replaces_the_restored_one_whatever_the_clocks_say(fleet):
    fleet.pod({"cuda/index": "1", "cuda/old": "1"}).save()
    pod = fleet.warm_pod().write({"cuda/index": "2", "cuda/new": "2"})
    (pod.root / "cuda/old").unlink()
    os.utime(pod.root / "cuda/index", (0, 0))
    pod.save()
    assert fleet.warm_pod().files == {"cuda/index": b"2", "cuda/new": b"2"}


def test_rival_versions_never_mix_and_every_reader_picks_the_same(fleet):
    rivals = [{"cuda/index": b"%d" % n, f"cuda/entry{n}": b"x"} for n in range(3)]
    stores = [Fleet(fleet.folder, fleet.folder / f"store{n}") for n in range(3)]
    for store, files in zip(stores, rivals, strict=True):
        store.pod(files).save()
    picked = []
    for number, order in enumerate(itertools.permutations(stores)):
        mixed = Fleet(fleet.folder, fleet.folder / f"mixed{number}")
        mixed.store.joinpath("keys", KEY.id).mkdir(parents=True)
        for position, store in enumerate(order):
            (mixed.store / f"keys/{KEY.id}/1-{position}.layer").write_bytes(store.layers[0].read_bytes())
        picked.append(mixed.warm_pod().files)
    assert picked[0] in rivals
    assert picked == [picked[0]] * 6


def test_a_new_generation_is_not_refilled_from_the_old_one(fleet):
    fleet.pod(kernels("bad")).save()
    running = fleet.warm_pod()
    running.cache.key_folder.start_generation(2)
    assert fleet.pod().load().status == "miss"
    running.write(kernels("new")).save()
    assert fleet.warm_pod().files == kernels("new")
    assert len(fleet.layers) == 1


def test_loads_are_whole_while_others_save_compact_and_prune(fleet):
    base = kernels("base", 10, 30_000)
    fleet.pod(base).save()

    def keep_saving(name):
        pod = fleet.pod()
        for n in range(25):
            assert pod.write(kernels(f"{name}{n}", 1, 100_000)).save().status == "saved"

    def keep_pruning():
        for _ in range(25):
            prune(fleet.pod().cache.backend, Keyring(), Retention(max_size=1 << 30))
            time.sleep(0.02)

    def keep_loading():
        seen = base
        for _ in range(25):
            files = fleet.warm_pod().files
            assert seen.items() <= files.items()
            seen = files

    running = [
        forked(work) for work in (lambda: keep_saving("a"), lambda: keep_saving("b"), keep_pruning, keep_loading)
    ]
    assert [wait() for wait in running] == [0] * 4
    assert len(fleet.warm_pod().files) == 60
