"""A backup in each kind of place. tests/cluster has the commands."""

import pytest

from compilecache.cli.copies import open_backup
from compilecache.keys.key import Key
from compilecache.store.backends.address import open_store
from compilecache.store.backups import CacheName
from hack.testbed import servers
from hack.testbed.registry import registry
from tests.helpers import KEY, Fleet, cli, kernels
from tests.stores.built_in import StoreServer
from tests.stores.test_built_in import kept, key, save

CACHES = [CacheName("a", "llama"), CacheName("a", "llama.part"), CacheName("b", "llama")]


@pytest.fixture(params=["folder", "bucket", "registry"])
def place(request, tmp_path, monkeypatch):
    if request.param != "registry":
        yield request.getfixturevalue("s3").url() if request.param == "bucket" else str(tmp_path / "backup")
        return
    if not servers.program("docker-registry"):
        pytest.skip("it takes docker-registry")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with registry(tmp_path / "registry") as running:
        yield f"oci://{running.host}/backup:v1"


def test_each_store_comes_back_apart_and_without_what_was_purged_since_an_earlier_backup(place, tmp_path):
    def back_up():
        backup = open_backup(place, writes=True)
        for cache, fleet in fleets.items():
            assert not backup.add(cache, open_store(str(fleet.store))).faults
            backup.set_from_defaults(cache, cache == CACHES[1])
        backup.place.commit()

    fleets, purged = {cache: Fleet(tmp_path, tmp_path / f"old/{cache}") for cache in CACHES}, Key({"name": "bad"})
    for cache, fleet in fleets.items():
        fleet.pod(kernels(cache.namespace + cache.name)).save()
        fleet.pod(kernels("bad"), key=purged).save()
    back_up()
    for fleet in fleets.values():
        cli("purge", "--store", fleet.store, "--key", purged.id)
    back_up()

    backup = open_backup(place, writes=False)
    assert backup.caches() == CACHES
    assert [cache for cache in CACHES if backup.is_from_defaults(cache)] == [CACHES[1]]
    layers = [blob.name for blob in backup.place.blobs("stores") if blob.name.endswith(".layer")]
    assert [name.split("/")[4] for name in layers] == [KEY.id] * 3
    for cache in CACHES:
        new = Fleet(tmp_path, tmp_path / f"new/{cache}")
        assert not backup.restore(cache, open_store(str(new.store))).faults
        assert new.warm_pod().files == kernels(cache.namespace + cache.name)


def test_a_backup_that_has_outgrown_the_store_gives_the_latest_keys_and_costs_no_live_one(tmp_path):
    backup = open_backup(str(tmp_path / "backup"), writes=True)
    with StoreServer(tmp_path / "old", size=40 << 20) as server:
        old = Fleet(tmp_path, server.address())
        for number in range(12):
            save(old, number)
            old.warm_pod(key=key(0))
            backup.add(CACHES[0], open_store(old.store))
    with StoreServer(tmp_path / "new", size=40 << 20) as server:
        save(new := Fleet(tmp_path, server.address()), 99, 18)
        copied = backup.restore(CACHES[0], open_store(new.store))
        assert (kept(new, range(100)), copied.faults, copied.keys_left_out) == ([0, 9, 10, 11, 99], [], 8)


def test_a_key_that_was_purged_once_and_compiled_anew_in_the_new_cluster_stays_as_that_has_it(fleet, tmp_path):
    backup, new = open_backup(str(tmp_path / "backup"), writes=True), Fleet(tmp_path, tmp_path / "new")
    (pod := fleet.pod(kernels("old"))).cache.key_folder.start_generation(2)
    pod.save()
    backup.add(CACHES[0], pod.cache.backend)
    (pod := new.pod(kernels("new"))).save()
    assert not backup.restore(CACHES[0], pod.cache.backend).faults + backup.add(CACHES[0], pod.cache.backend).faults
    in_the_backup = Fleet(tmp_path, tmp_path / "backup/stores/a/llama")
    assert (new.warm_pod().files, in_the_backup.warm_pod().files) == (kernels("new"), kernels("new"))
    backup.remove(CACHES[0])
    assert (backup.caches(), in_the_backup.layers) == ([], [])


def test_what_cannot_be_a_backup_is_refused(tmp_path):
    assert "a folder, a bucket or a registry" in cli("backup", "cc://a/llama").stderr
    assert "holds no backup" in cli("restore", tmp_path).stderr
