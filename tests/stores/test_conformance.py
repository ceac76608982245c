"""What every backend promises, and the whole life cycle on each."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from compilecache.api.outcomes import CacheError, ErrorReason
from compilecache.store import identity, upkeep
from compilecache.store.backends.address import open_store
from compilecache.store.backends.interface import VanishedError
from compilecache.store.compaction import MAX_LAYERS
from compilecache.store.retention import Retention
from hack.testbed import servers
from hack.testbed.proxy import Proxy
from tests.helpers import Fleet, kernels, noise, snapshot
from tests.stores.built_in import StoreServer


@pytest.fixture(params=["folder", "builtin", "s3", "gs", "az"])
def address(request, tmp_path):
    if request.param == "builtin":
        with StoreServer(tmp_path / "server") as server:
            yield server.address()
        return
    if request.param != "gs":
        server = {"s3": "s3", "az": "azure"}.get(request.param)
        yield request.getfixturevalue(server).url() if server else str(tmp_path / "store")
        return
    # Google's XML API follows S3's, so this runs our settings and obstore's client, but nothing of Google's.
    s3 = request.getfixturevalue("s3")
    account = json.dumps({"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""})
    with Proxy(s3.endpoint, edit=lambda data: re.sub(rb"authorization: Bearer ?\r\n", b"", data)).running() as proxy:
        yield "gs" + s3.url(servers.OPEN_BUCKET, None, proxy.endpoint, {"GOOGLE_SERVICE_ACCOUNT_KEY": account})[2:]


@pytest.fixture
def backend(address):
    return open_store(address)


def test_a_listing_has_what_is_below_its_folder_with_sizes_and_times(backend):
    assert backend.blobs("keys") == []
    backend.put("keys/a/one", [b"12", b"", b"3"])
    for name in ("keys/ab/two", "keys/ab/two", "keysmith/three"):
        backend.mark(name)
    assert [(blob.name, blob.size) for blob in backend.blobs("keys")] == [("keys/a/one", 3), ("keys/ab/two", 0)]
    [blob] = backend.blobs("keys/a")
    assert abs(blob.mtime - time.time()) < 600


def test_a_listing_goes_on_past_a_page(backend, address):
    page = 5000 if address.startswith("az") else 1000
    names = sorted(f"keys/a/{number}" for number in range(page + 50))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(backend.mark, names))
    assert [blob.name for blob in backend.blobs("keys")] == names


@pytest.mark.parametrize("listed", [False, True])
def test_reads_are_ranged_and_end_with_the_blob(backend, listed):
    backend.put("keys/a/x", [b"0123456789"])
    backend.mark("keys/a/empty")
    if listed:
        backend.blobs("keys")
    ranges = {(2, 3): b"234", (8, 5): b"89", (10, 5): b"", (-4, 2): b"67", (-99, 99): b"0123456789", (3, 0): b""}
    assert {asked: backend.read("keys/a/x", *asked) for asked in ranges} == ranges
    assert backend.read("keys/a/empty", -5, 5) == b""


def test_what_is_deleted_has_vanished(backend, address):
    backend.put("keys/a/x", [b"x"])
    backend.blobs("keys")
    for _ in range(2):
        open_store(address).delete("keys/a/x")
    with pytest.raises(VanishedError):
        backend.read("keys/a/x", 0, 1)
    assert backend.blobs("keys") == []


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


def test_a_lease_has_one_holder(backend, address):
    if address.startswith("gs"):
        pytest.skip("SeaweedFS does not know Google's header for a conditional write")
    backend.mark("keys/a/x")
    with backend.lease("keys/a/1.lease") as first, open_store(address).lease("keys/a/1.lease") as second:
        assert (first, second) == (True, False)
    with backend.lease("keys/a/1.lease") as third:
        assert third


def test_pods_share_compact_and_expire(tmp_path, address, backend):
    fleet = Fleet(tmp_path, address)
    large = fleet.pod({"inductor/large": noise(20 << 20), "inductor/empty/": None})
    assert large.save().status == "saved"
    assert snapshot(fleet.warm_pod().root) == snapshot(large.root)

    pods = [fleet.pod(kernels(f"k{n}", 1, 1 << 20)) for n in range(2 * MAX_LAYERS)]
    with ThreadPoolExecutor(1 if address.startswith("gs") else 4) as threads:  # With no lease, all would compact.
        assert {result.status for result in threads.map(lambda pod: pod.save(), pods)} == {"saved"}
    upkeep.prune(backend, large.cache.keyring, Retention())
    assert len(large.cache.key_folder.view().layers) <= MAX_LAYERS
    assert fleet.warm_pod().files == {name: data for pod in [large, *pods] for name, data in pod.files.items()}

    marker = identity.read(backend)
    upkeep.prune(backend, large.cache.keyring, Retention(max_size=0))
    assert (fleet.pod().load().status, identity.read(backend), len(marker)) == ("miss", marker, 1)
