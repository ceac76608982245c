"""A backup in each kind of place. tests/cluster has the commands."""

import pytest

from compilecache.cli.copies import carry_out, open_backup
from compilecache.keys.key import Key
from compilecache.store.backends.address import open_store
from compilecache.store.backups import CacheName
from compilecache.store.sync import Sync
from hack.testbed import servers
from hack.testbed.registry import registry
from tests.helpers import KEY, Fleet, cli, kernels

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
            assert not carry_out(Sync(open_store(str(fleet.store)), backup.store_of(cache), follows_purges=True)).faults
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
        assert not carry_out(Sync(backup.store_of(cache), open_store(str(new.store)))).faults
        assert new.warm_pod().files == kernels(cache.namespace + cache.name)


def test_what_cannot_be_a_backup_is_refused(tmp_path):
    assert "a folder, a bucket or a registry" in cli("backup", "cc://a/llama").stderr
    assert "holds no backup" in cli("restore", tmp_path).stderr
