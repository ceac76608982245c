"""A store behind the input and output of a command in a pod."""

import os
from contextlib import contextmanager

import pytest

from compilecache.cli.cluster.helper import relay
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.address import open_store
from compilecache.store.backends.interface import VanishedError
from compilecache.store.sync import Sync
from compilecache.support.threads import Task
from tests.helpers import Faulty, Fleet, kernels, noise


@contextmanager
def relayed(backend):
    (ours, their_end), (theirs, our_end) = os.pipe(), os.pipe()
    serving = Task(lambda: relay.serve(backend, relay.Pipes.over(theirs, their_end)))
    try:
        yield relay.RelayedBackend("cc://a/b", relay.Pipes.over(ours, our_end))
    finally:
        os.close(our_end)
        assert serving.wait(60)
        for fd in (ours, theirs, their_end):
            os.close(fd)


def test_a_sync_between_two_is_whole(fleet, tmp_path):
    (pod := fleet.pod(kernels("a") | {"triton/large": noise(20 << 20)})).save()
    with relayed(pod.cache.backend) as source, relayed(open_store(str(tmp_path / "target"))) as target:
        work = Sync(source, target)
        assert work.run(work.plans()) == []
    assert Fleet(tmp_path, tmp_path / "target").warm_pod().files == pod.files


def test_a_write_that_fails_at_either_end_leaves_nothing_and_the_next_request_works(tmp_path):
    def breaking():
        yield noise(10 << 20)
        raise VanishedError("source")

    def refuse(operation, name=None, *_):
        if (operation, name) == ("put", "keys/refused"):
            raise CacheError(ErrorReason.STORE_FULL, "no room")

    with relayed(Faulty(open_store(str(tmp_path)), refuse)) as store:
        with pytest.raises(VanishedError):
            store.put("keys/broken", breaking())
        with pytest.raises(CacheError, match="no room"):
            store.put("keys/refused", [noise(1 << 20)] * 3)
        with pytest.raises(VanishedError):
            store.read("keys/broken", 0, 1)
        assert store.blobs("keys") == []
