"""Copies between stores lose nothing, and move nothing twice."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import VanishedError
from compilecache.store.layer.signing import Keyring
from compilecache.store.layer.writer import LayerWriter
from compilecache.store.sync import Sync
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.helpers import KEY, Faulty, Fleet, cli, cli_json, damage, kernels, new_signing_key, noise, snapshot

OTHER = Key(KEY.factors | {"name": "other", "salt": "x"})


@pytest.fixture
def target(tmp_path):
    return Fleet(tmp_path, tmp_path / "target")


def sync(source, target, *flags):
    return cli_json("sync", source.store, target.store, *flags)


def test_a_cache_goes_from_disk_to_disk_by_way_of_a_bucket_with_its_signatures(fleet, target, s3, tmp_path):
    private, public = new_signing_key(tmp_path)
    pod = fleet.pod(kernels("a") | {"triton/large": noise(10 << 20)}, keyring=Keyring(private))
    pod.save()
    bucket = Fleet(tmp_path, s3.url())
    assert sync(fleet, bucket)["files"] == sync(bucket, target, "--move")["files"] == 1
    assert snapshot(target.warm_pod(keyring=Keyring(trusted=(public,))).root) == snapshot(pod.root)
    assert bucket.pod().load().status == "miss"


def test_only_what_is_missing_moves_even_after_the_target_has_compacted(fleet, target):
    for number in range(MAX_LAYERS):
        fleet.pod(kernels(number)).save()
    assert [sync(fleet, target)["files"] for _ in range(2)] == [MAX_LAYERS, 0]
    target.pod(kernels("own")).save()
    assert (len(target.layers), sync(fleet, target)["files"]) == (1, 0)
    fleet.pod(kernels("new"), key=OTHER).save()
    assert sync(fleet, target)["files"] == 1
    assert target.warm_pod(key=OTHER).files == kernels("new")


def test_an_empty_target_is_never_said_to_have_a_layer(fleet, target):
    fleet.pod(kernels("a")).save()
    [layer], writer = fleet.layers, LayerWriter(KEY, 1, Keyring())
    layer.write_bytes(writer.header() + writer.footer([], {}))  # Any store holds all of its units.
    assert "already" not in sync(fleet, target)["message"]
    assert "had 1 already" in sync(fleet, target)["message"]


def test_an_unsigned_copy_does_not_stand_in_for_a_signed_one(fleet, target, tmp_path):
    private, public = new_signing_key(tmp_path)
    fleet.pod(kernels("a"), keyring=Keyring(private)).save()
    target.pod(kernels("a")).save()
    sync(fleet, target)
    assert target.pod(keyring=Keyring(trusted=(public,))).load().files == 3


def test_several_syncs_at_once_leave_one_copy(fleet, target):
    for number in range(4):
        fleet.pod(kernels(number, size=500_000)).save()
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda _: sync(fleet, target), range(6)))
    assert {result["status"] for result in results} == {"synced"}
    assert (len(target.layers), target.warm_pod().files) == (4, fleet.warm_pod().files)


@pytest.mark.parametrize("flags", [["--max-size", "1kB"], ["--dry-run", "--move"]])
def test_a_refusal_and_a_dry_run_write_nothing(fleet, target, flags):
    fleet.pod(kernels("a", size=1000)).save()
    before = snapshot(fleet.store)
    result = sync(fleet, target, *flags)
    assert (result["reason"], result["files"]) == (("", 1) if "--dry-run" in flags else ("TooLarge", 0))
    assert (target.store.exists(), snapshot(fleet.store)) == (False, before)


def test_a_damaged_or_untrusted_layer_is_named_and_stays_where_it_is(fleet, target, tmp_path):
    private, public = new_signing_key(tmp_path)
    fleet.pod(kernels("damaged"), keyring=Keyring(private)).save()
    damage(fleet.layers[0])
    fleet.pod(kernels("unsigned"), key=OTHER).save()
    bad = fleet.layers
    fleet.pod(kernels("good"), keyring=Keyring(private)).save()
    result = sync(fleet, target, "--move", "--trusted-key", public)
    assert sorted(problem["reason"] for problem in result["problems"]) == ["LayerDamaged", "LayerUntrusted"]
    assert (result["status"], fleet.layers, target.warm_pod().files) == ("error", bad, kernels("good"))


def test_a_move_keeps_the_source_until_the_target_is_proved(fleet, target):
    fleet.pod(kernels("a")).save()
    source, sound = fleet.pod().cache.backend, target.pod().cache.backend

    def garble(operation, *arguments):
        if operation == "put":
            data = b"".join(arguments[1])
            return sound.put(arguments[0], [data[:20] + b"?" + data[21:]]) or True
        return None

    work = Sync(source, Faulty(sound, garble), move=True)
    assert [fault.reason for fault in work.run(work.plans())] == ["LayerDamaged"]
    assert (len(fleet.layers), target.layers) == (1, [])

    sync(fleet, target)
    damage(target.layers[0])
    assert (sync(fleet, target, "--move")["status"], fleet.layers) == ("synced", [])
    assert target.warm_pod().files == kernels("a")


def test_verify_mends_a_target_that_only_readers_use(fleet, target):
    fleet.pod(kernels("a")).save()
    sync(fleet, target)
    damage(target.layers[0])
    assert [sync(fleet, target, *flags)["files"] for flags in ([], ["--verify"], ["--verify"])] == [0, 1, 0]
    assert (len(target.layers), target.warm_pod().files) == (1, kernels("a"))


def test_a_newer_generation_hides_the_targets_own_only_if_asked_and_sound(fleet, target):
    target.pod(kernels("own")).save()
    fleet.pod().cache.key_folder.start_generation(2)
    fleet.pod(kernels("a")).save()
    assert "purged or quarantined in the source" in sync(fleet, target)["problems"][0]["message"]
    damage(fleet.layers[0])
    assert (sync(fleet, target, "--delete")["reason"], target.warm_pod().files) == ("LayerDamaged", kernels("own"))


def test_a_key_that_matches_nothing_is_an_error(fleet, target):
    fleet.pod(kernels("a")).save()
    for command in (["sync", fleet.store, target.store], ["verify", "--store", fleet.store]):
        assert "holds no cache under the key 'typo'" in cli(*command, "--key=typo").stderr


def test_a_store_is_never_moved_into_itself(fleet, tmp_path):
    fleet.pod(kernels("a")).save()
    (tmp_path / "alias").symlink_to(fleet.store)
    assert "may be one store" in cli("sync", fleet.store, tmp_path / "alias", "--move").stderr
    assert fleet.warm_pod().files == kernels("a")


def test_delete_mirrors_removals_and_purges_but_never_an_absent_source(fleet, target):
    fleet.pod(kernels("a")).save()
    fleet.pod(kernels("b"), key=OTHER).save()
    sync(fleet, target)
    (target.store / "keys/notes.txt").write_text("not ours")
    shutil.rmtree(fleet.store / "keys" / OTHER.id)
    cli("purge", "--store", fleet.store)
    sync(fleet, target)
    assert len(target.layers) == 2
    assert cli("sync", fleet.store / "typo", target.store, "--delete").returncode == 1
    assert (sync(fleet, target, "--delete")["deleted"], target.layers) == (2, [])
    assert (target.pod().cache.key_folder.view().generation, (target.store / "keys/notes.txt").exists()) == (2, True)


def test_what_the_target_has_purged_does_not_come_back_unasked(fleet, target):
    fleet.pod(kernels("bad")).save()
    sync(fleet, target)
    cli("purge", "--store", target.store)
    assert "was purged" in sync(fleet, target, "--move")["problems"][0]["message"]
    assert (len(fleet.layers), target.layers) == (1, [])
    assert sync(fleet, target, "--delete")["status"] == "synced"
    assert target.warm_pod().files == kernels("bad")


def test_a_source_that_is_compacted_meanwhile_is_listed_again(fleet, target):
    for number in range(MAX_LAYERS):
        fleet.pod(kernels(number)).save()
    work = Sync(fleet.pod().cache.backend, target.pod().cache.backend)
    plans = work.plans()
    fleet.pod(kernels("last")).save()
    assert (work.run(plans), target.warm_pod().files) == ([], fleet.warm_pod().files)


@pytest.mark.parametrize("a_pod_saves", [False, True])
def test_a_key_that_the_target_drops_to_make_room_for_the_next_stays_in_the_source(fleet, target, a_pod_saves):
    def keep_one_key(operation, *_):
        for layer in target.layers if operation == "put" else ():
            layer.unlink()
            if a_pod_saves:
                target.pod(kernels("small", 1), key=min(KEY, OTHER, key=lambda key: key.id)).save()

    for key in (KEY, OTHER):
        fleet.pod(kernels("a"), key=key).save()
    work = Sync(fleet.pod().cache.backend, Faulty(target.pod().cache.backend, keep_one_key), move=True)
    assert [fault.reason for fault in work.run(work.plans())] == ["StoreFull"]
    assert [layer.parent.name for layer in fleet.layers] == [min(KEY.id, OTHER.id)]
    assert target.warm_pod(key=max(KEY, OTHER, key=lambda key: key.id)).files == kernels("a")


def test_nor_is_a_key_moved_that_is_purged_in_the_target_meanwhile(fleet, target):
    fleet.pod(kernels("good")).save()
    target.pod(kernels("bad")).save()
    work = Sync(fleet.pod().cache.backend, target.pod().cache.backend, move=True)
    plans = work.plans()
    cli("purge", "--store", target.store)
    assert "purged in the target meanwhile" in str(*work.run(plans))
    assert fleet.warm_pod().files == kernels("good")


def test_a_key_that_the_target_compacts_meanwhile_is_moved(fleet, target):
    fleet.pod(kernels("a")).save()
    sync(fleet, target)
    work = Sync(fleet.pod().cache.backend, target.pod().cache.backend, move=True)
    plans = work.plans()
    for number in range(MAX_LAYERS):
        target.pod(kernels(number)).save()
    assert (work.run(plans), fleet.layers, len(target.layers)) == ([], [], 1)


def test_two_moves_against_each_other_leave_a_copy(fleet, target):
    def move_back_first(operation, *arguments):
        if operation == "delete" and arguments[0].endswith(".layer"):
            faults.extend(back.run(back.plans()))

    fleet.pod(kernels("a")).save()
    here, there, faults = fleet.pod().cache.backend, target.pod().cache.backend, []
    forth, back = Sync(Faulty(here, move_back_first), there, move=True), Sync(there, here, move=True)
    assert forth.run(forth.plans()) == []
    assert ("is being moved out" in str(*faults), target.warm_pod().files) == (True, kernels("a"))
    assert not list(fleet.folder.glob("*/keys/*/*.moving"))


@pytest.mark.parametrize("flags", [[], ["--move"]])
def test_a_purge_goes_along_into_a_new_store(fleet, target, flags):
    (running := fleet.pod(kernels("bad"))).save()
    cli("purge", "--store", fleet.store)
    assert sync(fleet, target, *flags)["status"] == "synced"
    shutil.rmtree(fleet.store)
    target.store.rename(fleet.store)
    running.save()
    assert fleet.warm_pod().files == {}


def test_a_key_that_cannot_be_listed_again_does_not_stop_the_others(fleet, target):
    def fail_the_first_key(operation, *arguments):
        if arguments and min(KEY.id, OTHER.id) in arguments[0]:
            raise (
                VanishedError(arguments[0])
                if operation == "read"
                else CacheError(ErrorReason.STORE_UNAVAILABLE, "down")
            )

    for key in (KEY, OTHER):
        fleet.pod(kernels("a"), key=key).save()
    source, destination = fleet.pod().cache.backend, target.pod().cache.backend
    faults = Sync(Faulty(source, fail_the_first_key), destination).run(Sync(source, destination).plans())
    assert (list(map(str, faults)), len(target.layers)) == (["down"], 1)


def test_but_does_not_hide_what_a_pod_has_saved_there_meanwhile(fleet, target):
    fleet.pod(kernels("bad")).save()
    cli("purge", "--store", fleet.store)
    work = Sync(fleet.pod().cache.backend, target.pod().cache.backend)
    plans = work.plans()
    target.pod(kernels("own")).save()
    assert (work.run(plans), target.warm_pod().files) == ([], kernels("own"))
