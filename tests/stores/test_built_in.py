"""The built-in store's server, beyond what every backend promises."""

import asyncio
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from compilecache.keys.key import Key
from compilecache.kube.authority import new_authority
from compilecache.protocol.outcomes import CacheError
from compilecache.store.backends import address, built_in
from compilecache.store.backends.address import open_store
from compilecache.store.backends.interface import TransientError
from compilecache.store_server.disk import Disk, Upload
from compilecache.store_server.lanes import Lanes
from hack.testbed.cluster import eventually
from hack.testbed.proxy import Proxy
from tests.helpers import Fleet, cli, cli_json, kernels, new_signing_key, noise
from tests.simulation.api_server import pod_token
from tests.stores.built_in import STALLED_SIZE, StoreServer, fill

MB = 1 << 20


@pytest.fixture
def server(tmp_path):
    with StoreServer(tmp_path / "server", size=40 * MB) as server:
        yield server


def reason_of(request):
    with pytest.raises(CacheError) as raised:
        request()
    return raised.value.reason


def every_request(backend):
    yield lambda: backend.blobs("keys")
    yield lambda: backend.read("keys/a/x", 0, 1)
    yield lambda: backend.put("keys/a/y", [b"y"])
    yield lambda: backend.mark("keys/a/y")
    yield lambda: backend.delete("keys/a/x")


@pytest.mark.parametrize(
    "caller",
    [
        {"namespace": "b"},
        {"pod": "other"},
        {"token": ""},
        {"token": pod_token("a", "cache", "the-uid-of-an-earlier-pod")},
        {"pod": "gone"},
    ],
)
def test_only_the_pods_of_its_compile_cache_reach_a_store(server, caller):
    (own := open_store(server.address())).put("keys/a/x", [b"x"])
    other = open_store(server.address(store="a/cache", **caller))
    assert {reason_of(request) for request in every_request(other)} == {"AccessDenied"}
    assert [blob.name for blob in own.blobs("keys")] == ["keys/a/x"]


def test_a_read_only_cache_loads_and_cannot_write(server, tmp_path):
    (pod := Fleet(tmp_path, server.address()).pod(kernels("a"))).save()
    reader = Fleet(tmp_path, server.address(pod="reader"))
    before = pod.cache.backend.blobs("keys")
    assert reader.warm_pod().files == pod.files
    _, _, *writes = every_request(reader.pod().cache.backend)
    assert {reason_of(request) for request in writes} == {"StoreUnwritable"}
    assert reader.pod(kernels("b", 12, MB)).save().reason == "StoreUnwritable"
    assert pod.cache.backend.blobs("keys") == before


@pytest.mark.parametrize(
    "name",
    [
        *("../other/x", "keys/../../../b/cache/x", "/etc/x", "keys//x", "keys/%2e%2e/x", "keys\\..\\x", "x\0", "x\n"),
        *(".hidden", "a/b/c/d/e", "x" * 300, "keys/x.part", "ключ"),
    ],
)
def test_a_name_cannot_lead_outside(server, name):
    backend = open_store(server.address()).without_retries()
    for request in (backend.mark, backend.blobs, backend.delete, lambda name: backend.read(name, 0, 1)):
        assert reason_of(lambda request=request: request(name)) == "StoreUnavailable"
    assert list((server.folder / "data").glob("*/*")) == []


def test_a_file_is_never_replaced_and_is_no_folder(server):
    backend = open_store(server.address())
    for content in (b"first", b"second"):
        backend.put("keys/x", [content])
    assert backend.read("keys/x", 0, 99) == b"first"
    for request in (lambda: backend.mark("keys/x/y"), lambda: backend.blobs("keys/x"), lambda: backend.delete("keys")):
        assert reason_of(request) == "StoreUnavailable"


def test_a_server_that_another_authority_vouches_for_is_refused_at_once(server):
    backend = open_store(server.address(store_ca=new_authority().certificate.decode())).without_retries()
    with pytest.raises(CacheError, match="certificate verify failed") as raised:
        backend.blobs("keys")
    assert not isinstance(raised.value, TransientError)


def key(number):
    return Key({"name": f"model-{number}"})


def save(fleet, number, megabytes=4):
    return fleet.pod(kernels(number, 1, megabytes * MB), key=key(number)).save()


def kept(fleet, numbers):
    return [number for number in numbers if fleet.pod(key=key(number)).cache.key_folder.view().layers]


def test_a_full_disk_drops_the_least_recently_used_keys(server, tmp_path):
    fleet = Fleet(tmp_path, server.address())
    for number in range(12):
        assert save(fleet, number).status == "saved"
        assert fleet.warm_pod(key=key(0)).files
    assert kept(fleet, range(12)) == [0, 5, 6, 7, 8, 9, 10, 11]
    assert 'compilecache_builtin_dropped_keys_total{namespace="a"} 4.0' in server.page("metrics")


def test_a_load_by_a_read_only_pod_counts_as_use_for_the_disk_and_for_retention_also_after_a_restart(server, tmp_path):
    staging, production = Fleet(tmp_path, server.address()), Fleet(tmp_path, server.address(pod="reader"))
    for number in range(12):
        assert save(staging, number).status == "saved"
        assert production.warm_pod(key=key(0), read_only=True).files
        if number == 6:
            server.kill()
            server.start()
    assert kept(staging, range(12)) == [0, 5, 6, 7, 8, 9, 10, 11]
    assert len(list(server.folder.glob(f"data/stores/a/cache/keys/{key(0).id}/*.used"))) == 1
    assert cli("verify", "--store", production.store).returncode == 0  # No use, though it reads everything.
    cli("prune", "--store", staging.store, "--max-size", "9Mi")
    assert kept(staging, range(12)) == [0, 11]


def test_a_reader_can_leave_no_marker_but_beside_a_layer(server):
    open_store(server.address()).put(note := f"keys/{key(0).id}/1-aa.note", [b"{}"])
    open_store(server.address()).put(unlabelled := f"keys/{key(0).id}/1.layer", [b"x"])
    reader = open_store(server.address(pod="reader"))
    for name in (note, unlabelled, f"keys/{key(0).id}/7-aa.layer", "other/file"):
        reader.note_use(name)
    assert {path.name for path in server.folder.glob("data/stores/**/*.*")} == {"1-aa.note", "1.layer"}


def test_making_room_looks_at_no_file_but_those_that_it_drops(tmp_path, monkeypatch):
    fill(tmp_path / "stores/a/cache", 50, MB)
    disk, looked_at, lstat = Disk(str(tmp_path), 60 * MB, lambda: {"a"}), [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looked_at.append(path) or lstat(path))
    with closing(Upload(disk, name := f"a/cache/keys/{key(0).id}/1-aa.layer")) as upload:
        for _ in range(10):
            upload.write(bytes(MB))
        assert (upload.commit(), looked_at) == (True, [f"{tmp_path}/stores/{name}"])
    on_disk = {str(path.relative_to(tmp_path / "stores")) for path in tmp_path.glob("stores/**/*.*")}
    assert {blob.name for blob in disk.blobs("a")} == on_disk
    assert sorted(int(name.split("/")[3], 16) for name in on_disk if name.endswith(".used")) == list(range(8, 50))


def test_more_room_is_used_at_once(tmp_path):
    disk = Disk(str(tmp_path), 10 * MB, lambda: {"a"})
    with closing(Upload(disk, "a/cache/file")) as upload:
        with pytest.raises(OSError, match="full"):
            upload.write(bytes(12 * MB))
        disk.claimed_size = 20 * MB
        upload.write(bytes(12 * MB))
        assert upload.commit()


def test_a_layer_that_was_deleted_by_hand_is_forgotten_and_saved_again(server, tmp_path):
    fleet = Fleet(tmp_path, server.address())
    (pod := fleet.pod(kernels("a"))).save()
    next(server.folder.glob("data/stores/**/*.layer")).unlink()
    assert (fleet.warm_pod().files, fleet.pod(pod.files).save().status) == ({}, "saved")


def test_frozen_readers_hold_up_no_load_and_get_all_once_they_thaw(tmp_path):
    pods, large = [f"frozen-{number}" for number in range(40)], noise(12 * MB)
    with StoreServer(tmp_path / "server", more_pods=pods) as server, ExitStack() as stack:
        open_store(server.address()).put("other/large", [large])
        (pod := Fleet(tmp_path, server.address()).pod(kernels("a"))).save()
        path = f"blobs/other/large?offset=0&size={len(large)}"
        first, *_ = [stack.enter_context(server.frozen_reader(name, path)) for name in pods]
        assert Fleet(tmp_path, server.address()).warm_pod().files == pod.files
        with first.makefile("rb") as answer:  # Had the others waited for a turn, this one would have been dropped.
            while answer.readline() != b"\r\n":
                pass
            assert answer.read(len(large)) == large


def test_nothing_is_done_for_a_client_that_has_gone():
    async def ask(transport):
        await Lanes().reads.run(
            SimpleNamespace(match_info={"namespace": "a"}, transport=transport), done.append, transport
        )

    done, is_open = [], SimpleNamespace(is_closing=lambda: False)
    asyncio.run(ask(is_open))
    with pytest.raises(ConnectionError):
        asyncio.run(ask(None))
    assert done == [is_open]


@pytest.mark.parametrize("is_meant", [lambda data: True, lambda data: len(data) > 10_000], ids=["handshake", "answer"])
def test_one_stalled_connection_fails_no_load(server, tmp_path, monkeypatch, is_meant):
    def stall_once(data, is_answer):
        if is_answer and is_meant(data) and not stalled:
            stalled.append(threading.current_thread())
        return "hang" if threading.current_thread() in stalled else None

    monkeypatch.setattr(address, "_BUILT_IN_OUTAGE", 1)  # A stall outlasts all the time for retries, as by default.
    for name in ("_TIME_FOR_A_HANDSHAKE", "_TIME_TO_ANSWER"):
        monkeypatch.setattr(built_in, name, 4)
    stalled = []
    (pod := Fleet(tmp_path, server.address()).pod(kernels("a", 3, MB))).save()
    with Proxy(f":{server.ports[0]}").running() as mesh:
        mesh.fault = stall_once
        through_it = Fleet(tmp_path, server.address(store_port=int(mesh.endpoint.rpartition(":")[2])))
        assert (through_it.warm_pod().files, len(stalled)) == (pod.files, 1)


def test_a_namespace_that_keeps_saving_takes_nothing_of_anothers_share(server, tmp_path):
    modest, greedy, late = (Fleet(tmp_path, server.address(namespace)) for namespace in "abc")
    for fleet, count in ((modest, 2), (greedy, 15), (late, 2), (greedy, 25)):
        assert {save(fleet, number).status for number in range(count)[-10:]} == {"saved"}
    assert (kept(modest, range(2)), kept(late, range(2)), kept(greedy, range(25))) == ([0, 1], [0, 1], [21, 22, 23, 24])


def test_nor_does_one_that_fills_the_disk_with_other_things_and_an_endless_upload(server, tmp_path):
    greedy, may_end = open_store(server.address("b")), threading.Event()
    modest, other = (Fleet(tmp_path, server.address(namespace)) for namespace in "ac")
    save(modest, 0, 5), save(other, 0, 11)

    def unfinished():
        yield noise(17 * MB)
        may_end.wait()

    with ThreadPoolExecutor(1) as threads:
        try:
            endless = threads.submit(greedy.put, "junk/endless", unfinished())
            eventually(lambda: sum(path.stat().st_size for path in server.folder.glob("data/incoming/*")) > 16 * MB)
            assert reason_of(lambda: [greedy.put(f"junk/{n}/x", [noise(MB // 2)]) for n in range(99)]) == "StoreFull"
            assert save(modest, 1, 5).status == "saved"
        finally:
            may_end.set()
        assert reason_of(endless.result) == "StoreFull"
    assert (kept(modest, range(2)), kept(other, [0]), list(server.folder.glob("data/incoming/*"))) == ([0, 1], [0], [])


def test_what_cannot_fit_beside_the_others_shares_is_refused_and_costs_no_key(server, tmp_path):
    fleets = [Fleet(tmp_path, server.address(namespace)) for namespace in "abc"]
    for fleet in fleets:
        save(fleet, 0, 11)
    assert save(fleets[0], 1, 15).reason == "StoreFull"
    assert [kept(fleet, range(2)) for fleet in fleets] == [[0]] * 3


@pytest.mark.parametrize("begins_with", [b"", bytes(9 * MB)], ids=["noise", "what compresses well"])
def test_nor_does_what_cannot_fit_beside_the_rest_of_its_own_key(server, tmp_path, begins_with):
    fleet = Fleet(tmp_path, server.address())
    (pod := fleet.pod(kernels("first", 1, 20 * MB))).save()
    for number in range(5):
        save(fleet, number, 1)
    assert pod.write({"inductor/ab/more": begins_with + noise(18 * MB)}).save().reason == "StoreFull"
    assert kept(fleet, range(5)) == list(range(5))


def test_nor_what_cannot_fit_beside_the_files_that_belong_to_no_key(server, tmp_path):
    fleet = Fleet(tmp_path, server.address())
    open_store(server.address()).put("other/file", [noise(20 * MB)])
    for number in range(5):
        save(fleet, number, 1)
    assert (save(fleet, 9, 18).reason, kept(fleet, range(5))) == ("StoreFull", list(range(5)))


def test_nor_a_compaction_that_cannot(server, tmp_path):
    fleet = Fleet(tmp_path, server.address())
    for number in range(5):
        save(fleet, number, 1)
    pod = fleet.pod()
    assert {pod.write(kernels(number, 1, 5 * MB // 2)).save().status for number in range(9)} == {"saved"}
    assert (len(pod.cache.key_folder.view().layers), kept(fleet, range(5))) == (9, list(range(5)))


def test_what_fits_only_once_it_is_compressed_is_saved(server, tmp_path):
    pod = Fleet(tmp_path, server.address()).pod({"inductor/ab/large": noise(8 * MB) + b"a" * 90 * MB})
    assert pod.save().status == "saved"


def test_a_full_disk_keeps_the_purges_of_a_namespace_that_has_no_compile_cache_for_now(tmp_path):
    server = StoreServer(tmp_path / "server", size=40 * MB)
    gone = Fleet(tmp_path, server.folder / "data/stores/gone/cache")
    (running := gone.pod(kernels("bad"))).save()
    cli("purge", "--store", gone.store)
    with server:
        filler = open_store(server.address())
        assert reason_of(lambda: [filler.put(f"junk/{n}", [noise(MB)]) for n in range(99)]) == "StoreFull"
    running.save()
    assert gone.warm_pod().files == {}


@pytest.mark.parametrize(("others_hold", "status", "left"), [(0, "synced", 0), (11, "error", 20)])
def test_a_store_is_moved_in_whole_or_stays_where_it_is(server, fleet, others_hold, status, left):
    for namespace in "bc" if others_hold else ():
        save(Fleet(fleet.folder, server.address(namespace)), 0, others_hold)
    for number in range(20):
        save(fleet, number, 1)
    assert cli_json("sync", "--move", fleet.store, server.address())["status"] == status
    assert (len(fleet.layers), len(kept(Fleet(fleet.folder, server.address()), range(20)))) == (left, 20 - left)


def test_uploads_that_wait_for_the_disk_hold_up_no_load(server, tmp_path):
    (pod := Fleet(tmp_path, server.address()).pod(kernels("a"))).save()
    busy, stall = open_store(server.address("b")), server.folder / "stall"
    stall.touch()
    with ThreadPoolExecutor(20) as threads:
        try:
            uploads = [threads.submit(busy.put, f"keys/a/{number}", [noise(STALLED_SIZE)]) for number in range(20)]
            eventually(lambda: len(list(server.folder.glob("data/incoming/*"))) >= 8)
            assert Fleet(tmp_path, server.address()).warm_pod().files == pod.files
            assert not any(upload.done() for upload in uploads)
        finally:
            stall.unlink()


def test_a_namespace_that_has_no_compile_cache_left_has_no_share(tmp_path):
    server = StoreServer(tmp_path / "server", size=40 * MB)
    save(gone := Fleet(tmp_path, server.folder / "data/stores/gone/cache"), 0)
    with server:
        fleet = Fleet(tmp_path, server.address())
        assert {save(fleet, number).status for number in range(8)} == {"saved"}
        assert (kept(gone, [0]), kept(fleet, range(8))) == ([], list(range(8)))


def test_killed_at_any_point_it_loses_nothing_that_it_acknowledged(tmp_path):
    acknowledged, chance = [], random.Random(0)

    def content(name):
        return noise(random.Random(name).choice([1, 1000, 600_000]), name)

    def write(backend, wanted):
        with suppress(TransientError):
            while True:
                backend.put(name := f"keys/{os.urandom(1).hex()}/{os.urandom(8).hex()}", [content(name)])
                acknowledged.append(name)
                if len(acknowledged) >= wanted:
                    server.process.kill()  # Wherever the other writers are.

    with StoreServer(tmp_path / "server") as server:
        for _ in range(6):
            backend, wanted = open_store(server.address()).without_retries(), len(acknowledged) + chance.randint(5, 30)
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(write, [backend] * 4, [wanted] * 4))
            server.kill()
            server.start()
        backend = open_store(server.address())
        found = {blob.name: backend.read(blob.name, 0, MB) for blob in backend.blobs("keys")}
        assert found == {name: content(name) for name in {*acknowledged, *found}}
        assert len(acknowledged) >= 30
        assert list(server.folder.glob("data/incoming/*")) == []


def test_while_it_is_down_a_pod_starts_cold_and_saves_later(server, tmp_path):
    server.kill()
    pod = Fleet(tmp_path, server.address()).pod(backend=open_store(server.address(), timeout=1))
    assert (pod.load().reason, pod.write(kernels("a")).save().reason) == ("StoreUnavailable", "StoreUnavailable")
    server.start()
    assert pod.using(backend=open_store(server.address())).save().status == "saved"
    assert Fleet(tmp_path, server.address()).warm_pod().files == pod.files


def test_sync_moves_a_signed_store_from_a_folder_through_it_to_a_bucket(server, fleet, s3, tmp_path):
    private, public = new_signing_key(tmp_path)
    pod, bucket = fleet.pod(kernels("a", 3, MB)), s3.url()
    assert cli("save", "--store", fleet.store, "--dir", pod.root, "--signing-key", private).returncode == 0
    files = pod.files
    for source, target in ((fleet.store, server.address()), (server.address(), bucket)):
        assert cli("sync", "--move", source, target).returncode == 0
    assert cli("clear", "--dir", pod.root).returncode == 0
    assert cli("load", "--store", bucket, "--dir", pod.root, "--trusted-key", public).returncode == 0
    assert (pod.files, open_store(server.address()).blobs("keys")) == (files, [])
