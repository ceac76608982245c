"""What the store keeps."""

import os
import time

import pytest

from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.protocol.settings import Retention
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import prune
from tests.helpers import Faulty, as_if_at_once, kernels

DAY = 86400
A, B, C = (Key({"name": name}) for name in "abc")


def saved(fleet, key, days_ago):
    fleet.pod(kernels("k", 1, 10_000), key=key).save()
    for path in fleet.store.glob(f"keys/{key.id}/*"):
        os.utime(path, (time.time() - days_ago * DAY,) * 2)


def kept(fleet):
    return [key for key in (A, B, C) if fleet.pod(key=key, read_only=True, inherit=False).load().status == "loaded"]


def test_a_saver_drops_the_least_recently_used_key_and_a_load_counts_as_use(fleet):
    saved(fleet, A, days_ago=9)
    saved(fleet, B, days_ago=5)
    fleet.warm_pod(key=A)
    fleet.pod(kernels("k", 1, 10_000), key=C, retention=Retention(max_size=25_000)).save()
    assert kept(fleet) == [A, C]


def test_a_saver_never_drops_its_own_key(fleet):
    fleet.pod(kernels("k"), key=A, retention=Retention(max_size=1)).save()
    assert kept(fleet) == [A]


def test_age_goes_by_the_stores_clock_and_not_ours(fleet, monkeypatch):
    saved(fleet, A, days_ago=31)
    saved(fleet, B, days_ago=29)
    monkeypatch.setattr(time, "time", lambda: 4e9)
    prune(fleet.pod().cache.backend, Keyring(), Retention(max_age=30 * DAY))
    assert kept(fleet) == [B]
    assert [path.name for path in fleet.store.glob("keys/*")] == [B.id]


def test_nothing_that_is_not_ours_is_deleted(fleet):
    saved(fleet, A, days_ago=1)
    foreign = [fleet.store / name for name in ("weights.bin", "keys/notes.layer", f"keys/{A.id}/notes.txt")]
    for path in foreign:
        path.write_text("mine")
    prune(fleet.pod().cache.backend, Keyring(), Retention(max_size=0, max_age=0))
    assert kept(fleet) == []
    assert all(path.exists() for path in foreign)


def test_a_key_that_cannot_be_compacted_does_not_stop_a_prune(fleet):
    def refuse_the_first_key(operation, *arguments):
        if operation == "put" and min(A.id, B.id) in arguments[0]:
            raise CacheError(ErrorReason.STORE_FULL, "full")

    for key in (A, B):
        as_if_at_once(fleet, [kernels("k")] * 2, key=key)
    with pytest.raises(CacheError, match="full"):
        prune(Faulty(fleet.pod().cache.backend, refuse_the_first_key), Keyring(), Retention())
    assert len(fleet.layers) == 3
