"""One store in a bucket, as several nodes see it through s3fs and rclone."""

import time
import uuid

import pytest

from compilecache.keys.key import Key
from compilecache.protocol.settings import Retention
from compilecache.store import upkeep
from compilecache.store.upkeep import retention
from compilecache.store.upkeep.compaction import MAX_LAYERS
from hack.testbed.bucket_mounts import KINDS, mounted, obstacle
from hack.testbed.cluster import eventually
from hack.testbed.proxy import Proxy
from tests.helpers import Fleet, kernels

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())


@pytest.fixture
def on(tmp_path):
    """The pods of a node, given where it has mounted the bucket."""
    store = uuid.uuid4().hex
    return lambda node: Fleet(tmp_path, tmp_path / node / store)


def in_the_bucket(s3, fleet):
    backend = Fleet(fleet.folder, s3.url(prefix=fleet.store.name)).pod().cache.backend
    return [blob.name.rpartition(".")[2] for blob in backend.blobs("keys") if "." in blob.name]


def save_layers(fleet, count):
    pod = fleet.pod()
    for n in range(count):
        assert pod.write(kernels(n, 1, 200 if n else 5000)).save().status == "saved"
    return pod


@pytest.mark.parametrize(("first", "second"), [KINDS, KINDS[::-1]])
def test_two_mounts_share_compact_and_have_their_leftovers_collected(s3, tmp_path, on, first, second, monkeypatch):
    with mounted(first, s3.endpoint, tmp_path / "a"), mounted(second, s3.endpoint, tmp_path / "b"):
        pod = save_layers(on("a"), MAX_LAYERS + 1)
        eventually(lambda: on("b").warm_pod(read_only=True).files == pod.files)
        assert len(pod.cache.key_folder.view().layers) < MAX_LAYERS
        monkeypatch.setattr(retention, "_MERGED_LAYERS_STAY", -60)
        pod.write(kernels("last", 1)).save()
        eventually(lambda: on("b").warm_pod(read_only=True).files == pod.files)

        # rclone may finish uploading a marker that has been deleted meanwhile.
        monkeypatch.setattr(retention, "_ABANDONED_AFTER", dict.fromkeys(retention._ABANDONED_AFTER, -60))

        def left_after_retention():
            upkeep.keep_store(on("a" if first == "s3fs" else "b").pod().cache.backend, Retention(), time.time())
            return set(in_the_bucket(s3, on("a")))

        eventually(lambda: left_after_retention() == {"layer"})
        assert len(in_the_bucket(s3, on("a"))) < MAX_LAYERS


def test_a_node_that_dies_before_its_merged_layer_is_uploaded_loses_nothing(s3, tmp_path, on):
    with mounted("s3fs", s3.endpoint, tmp_path / "a"):
        stored = save_layers(on("a"), MAX_LAYERS).files
        with mounted("rclone", s3.endpoint, tmp_path / "dying", write_back=3600):
            (pod := on("dying").pod(kernels("new", 1))).save()
            assert len(pod.cache.key_folder.view().layers) < MAX_LAYERS
    with mounted("s3fs", s3.endpoint, tmp_path / "b"):
        assert on("b").warm_pod().files == stored


def test_a_node_whose_listing_is_from_before_a_compaction_loads_it_all(s3, tmp_path, on):
    with (
        mounted("s3fs", s3.endpoint, tmp_path / "a"),
        mounted("rclone", s3.endpoint, tmp_path / "b", listing_lasts=3600),
    ):
        stored = (pod := save_layers(on("a"), MAX_LAYERS)).files
        assert len(on("b").pod().cache.key_folder.items()) == MAX_LAYERS
        pod.write(kernels("new", 1)).save()
        assert len(pod.cache.key_folder.view().layers) < MAX_LAYERS
        assert on("b").warm_pod(read_only=True).files == stored


def key(number):
    return Key({"name": "model", "arg:--length": str(number)})


def test_a_miss_and_a_save_ask_as_little_among_many_keys_as_among_few(s3, tmp_path, on):
    def requests(work):
        """On a node that has not seen the store yet."""
        with (
            Proxy(s3.endpoint).running() as proxy,
            mounted("s3fs", proxy.endpoint, tmp_path / "new", listing_lasts=900),
        ):
            proxy.requests.clear()
            work(on("new"))
            return proxy.requests.total()

    def miss(fleet):
        assert fleet.pod(key=key("new")).load().inherited_from

    counts = []
    for keys in (range(6), range(6, 30)):
        with mounted("s3fs", s3.endpoint, tmp_path / "a"):
            for number in keys:
                on("a").pod(kernels(number, 1), key=key(number)).save()
        counts += [
            requests(miss),
            requests(lambda fleet, last=keys[-1]: fleet.pod(kernels("more", 1), key=key(last)).save()),
        ]
    assert max(counts) < 150
    assert counts[2] <= 1.2 * counts[0]
    assert counts[3] <= 1.2 * counts[1]
