"""What every backend promises, and the whole life cycle on each."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.protocol.settings import Retention
from compilecache.store import identity, upkeep
from compilecache.store.backends.address import open_store
from compilecache.store.backends.interface import VanishedError
from compilecache.store.upkeep.compaction import MAX_LAYERS
from hack.testbed import bucket_mounts, servers
from hack.testbed.bucket_mounts import mounted
from hack.testbed.cluster import eventually
from hack.testbed.proxy import Proxy
from tests.helpers import Fleet, kernels, noise, snapshot
from tests.stores.built_in import StoreServer

STORES = ["folder", "builtin", "s3", "gs", "az", "s3fs+rclone"]


class Store(NamedTuple):
    address: str
    other_mount: str = ""  # Where a second node has the same store, if that is not the same address.

    @property
    def elsewhere(self):
        return self.other_mount or self.address

    def holds(self, condition):
        """Asserts it: at once, except that one mount shows another's changes late."""
        assert eventually(condition) if self.other_mount else condition()


@contextmanager
def as_google(s3):
    """Google's XML API follows S3's, so this runs our settings and obstore's client, but nothing of Google's."""
    account = json.dumps({"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""})
    with Proxy(s3.endpoint, edit=lambda data: re.sub(rb"authorization: Bearer ?\r\n", b"", data)).running() as proxy:
        yield "gs" + s3.url(servers.OPEN_BUCKET, None, proxy.endpoint, {"GOOGLE_SERVICE_ACCOUNT_KEY": account})[2:]


@pytest.fixture(params=[*STORES, "rclone+s3fs"])
def store(request, tmp_path):
    match request.param.split("+"):
        case ["folder"]:
            yield Store(str(tmp_path / "store"))
        case ["builtin"]:
            with StoreServer(tmp_path / "server") as server:
                yield Store(server.address())
        case ["s3"]:
            yield Store(request.getfixturevalue("s3").url())
        case ["az"]:
            yield Store(request.getfixturevalue("azure").url())
        case ["gs"]:
            with as_google(request.getfixturevalue("s3")) as address:
                yield Store(address)
        case [first, second]:
            if obstacle := bucket_mounts.obstacle():
                pytest.skip(obstacle)
            endpoint, name = request.getfixturevalue("s3").endpoint, uuid.uuid4().hex
            with mounted(first, endpoint, tmp_path / first), mounted(second, endpoint, tmp_path / second):
                yield Store(str(tmp_path / first / name), str(tmp_path / second / name))


@pytest.fixture
def backend(store):
    return open_store(store.address)


@pytest.fixture
def other_node(store):
    return open_store(store.elsewhere)


def sizes(backend):
    return [(blob.name, blob.size) for blob in backend.blobs("keys")]


def test_a_listing_has_what_is_below_its_folder_with_sizes_and_times(store, backend, other_node):
    assert backend.blobs("keys") == []
    backend.put("keys/a/one", [b"12", b"", b"3"])
    for name in ("keys/ab/two", "keys/ab/two", "keysmith/three"):
        backend.mark(name)
    expected = [("keys/a/one", 3), ("keys/ab/two", 0)]
    assert sizes(backend) == expected
    store.holds(lambda: sizes(other_node) == expected)
    [blob] = other_node.blobs("keys/a")
    assert abs(blob.mtime - time.time()) < 600


def test_a_listing_goes_on_past_a_page(store, backend, other_node):
    page = 5000 if store.address.startswith("az") else 1000
    names = sorted(f"keys/a/{number}" for number in range(page + 50))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(backend.mark, names))
    store.holds(lambda: [blob.name for blob in other_node.blobs("keys")] == names)


@pytest.mark.parametrize("listed", [False, True])
def test_reads_are_ranged_and_end_with_the_blob(backend, listed):
    backend.put("keys/a/x", [b"0123456789"])
    backend.mark("keys/a/empty")
    if listed:
        backend.blobs("keys")
    ranges = {(2, 3): b"234", (8, 5): b"89", (10, 5): b"", (-4, 2): b"67", (-99, 99): b"0123456789", (3, 0): b""}
    assert {asked: backend.read("keys/a/x", *asked) for asked in ranges} == ranges
    assert backend.read("keys/a/empty", -5, 5) == b""


def test_what_is_deleted_has_vanished(store, backend, other_node):
    def vanishes():
        for _ in range(2):
            other_node.delete("keys/a/x")
        try:
            backend.read("keys/a/x", 0, 1)
        except VanishedError:
            return backend.blobs("keys") == []
        return False

    backend.put("keys/a/x", [b"x"])
    store.holds(lambda: sizes(backend) == sizes(other_node) == [("keys/a/x", 1)])
    store.holds(vanishes)


@pytest.mark.parametrize("megabytes", [1, 20])
def test_a_blob_appears_whole_or_not_at_all(backend, megabytes):
    def chunks(then=None):
        yield from (noise(1 << 20, number) for number in range(megabytes))
        assert "keys/a/x" not in [blob.name for blob in backend.blobs("keys")]
        if then:
            raise then

    with pytest.raises(CacheError, match=r"^too late$"):
        backend.put("keys/a/x", chunks(CacheError(ErrorReason.TIMED_OUT, "too late")))
    assert backend.blobs("keys") == []
    backend.put("keys/a/x", chunks())
    assert backend.read("keys/a/x", 0, 99 << 20) == b"".join(noise(1 << 20, number) for number in range(megabytes))


def test_a_lease_has_one_holder(store, backend, other_node):
    if store.address.startswith("gs"):
        pytest.skip("SeaweedFS does not know Google's header for a conditional write")
    backend.mark("keys/a/x")
    with backend.lease("keys/a/1.lease") as first:
        if store.other_mount:
            store.holds(lambda: len(other_node.blobs("keys")) == 2)
        with other_node.lease("keys/a/1.lease") as second:
            assert (first, second) == (True, False)
    with backend.lease("keys/a/1.lease") as third:
        assert third


# rclone brings back a file that is deleted during its upload, so its life cycle has a patient test in test_mounts.py.
@pytest.mark.parametrize("store", STORES, indirect=True)
def test_pods_share_compact_and_expire(tmp_path, store, backend):
    def load_elsewhere():
        (pod := Fleet(tmp_path, store.elsewhere).pod(read_only=True)).load()
        return pod

    fleet = Fleet(tmp_path, store.address)
    large = fleet.pod({"inductor/large": noise(20 << 20), "inductor/empty/": None})
    assert large.save().status == "saved"
    assert snapshot(fleet.warm_pod().root) == snapshot(large.root)
    store.holds(lambda: snapshot(load_elsewhere().root) == snapshot(large.root))

    pods = [fleet.pod(kernels(f"k{n}", 1, 1 << 20)) for n in range(2 * MAX_LAYERS)]
    with ThreadPoolExecutor(1 if store.address.startswith("gs") else 4) as threads:  # With no lease, all would compact.
        assert {result.status for result in threads.map(lambda pod: pod.save(), pods)} == {"saved"}
    upkeep.prune(backend, large.cache.keyring, Retention())
    assert len(large.cache.key_folder.view().layers) <= MAX_LAYERS
    everything = {name: data for pod in [large, *pods] for name, data in pod.files.items()}
    assert fleet.warm_pod().files == everything
    store.holds(lambda: load_elsewhere().files == everything)

    marker = identity.read(backend)
    upkeep.prune(backend, large.cache.keyring, Retention(max_size=0))
    assert (fleet.pod().load().status, identity.read(backend), len(marker)) == ("miss", marker, 1)
