"""A load or a save costs the same however many keys the store holds. A miss finds the nearest in the catalog."""

import os
import shutil
import time

import pytest

from compilecache.keys.key import Key
from compilecache.protocol.settings import Retention
from compilecache.store import catalog, names, upkeep
from compilecache.store.backends.address import open_store
from tests.helpers import Faulty, Fleet, cli_json, kernels, make_older

A, B, C = (Key({"name": name}) for name in "abc")


def save(fleet, key, **changes):
    return fleet.pod(kernels(os.urandom(2).hex(), 1, 10_000), key=key, **changes).save()


def listed(fleet):
    return [key.factors["name"] for key in catalog.read(open_store(str(fleet.store))).recent]


def filled(folder, keys):
    """Returns a fleet whose catalog is full, with so many older keys beside."""
    folder.mkdir()
    fleet = Fleet(folder)
    for number in range(catalog.MOST_KEYS):
        save(fleet, Key({"name": str(number)}))
    for number in range(keys):
        (old := fleet.store / f"keys/{number:016x}").mkdir()
        (old / "1-ab.layer").touch()
        make_older([old / "1-ab.layer"], 1000)
    return fleet


def cost(fleet, **limits):
    """Of a miss, a save and a hit: the requests, and the names that are listed."""

    def count(operation, *arguments):
        spent.append(1 + len(store.blobs(*arguments)) if operation == "blobs" else 1)

    store, spent = open_store(str(fleet.store)), []
    pod = fleet.pod(key=A, backend=Faulty(store, count), **limits)
    assert pod.load().inherited_from
    assert pod.write(kernels("new")).save().status == "saved"
    assert fleet.pod(key=A, backend=pod.cache.backend).load().is_a_hit
    return sum(spent)


@pytest.mark.parametrize("limits", [{}, {"max_size": 1 << 30}], ids=["no retention", "retention"])
def test_other_keys_cost_nothing(tmp_path, limits):
    assert cost(filled(tmp_path / "small", 0), **limits) == cost(filled(tmp_path / "large", 1000), **limits)


def test_without_a_keeper_savers_apply_retention_to_a_large_store_every_few_minutes(tmp_path, monkeypatch):
    fleet = filled(tmp_path / "large", 10)
    save(fleet, A, max_age=500)
    assert len(fleet.layers) == catalog.MOST_KEYS + 11
    monkeypatch.setattr(upkeep, "LIST_ALL_EVERY", 0)
    save(fleet, A, max_age=500)
    assert len({layer.parent for layer in fleet.layers}) == catalog.MOST_KEYS + 1


def test_the_keeper_puts_first_a_key_that_was_only_loaded(fleet):
    for key, age in ((A, 900), (B, 600)):
        save(fleet, key)
        make_older(fleet.store.glob(f"keys/{key.id}/*"), age)
    backend = fleet.warm_pod(key=A).cache.backend
    assert listed(fleet) == ["b", "a"]
    upkeep.keep_store(backend, Retention(), now=0)
    assert listed(fleet) == ["a", "b"]


def test_without_a_keeper_a_key_stays_in_it_while_it_is_only_loaded(fleet):
    save(fleet, A)
    for number in range(catalog.MOST_KEYS):
        save(fleet, Key({"name": str(number)}))
        assert fleet.warm_pod(key=A).save().status == "skipped"
    assert "a" in listed(fleet)


def test_a_key_that_is_saved_while_the_keeper_lists_stays_in_it(fleet):
    save(fleet, A)
    listing = names.everything(backend := open_store(str(fleet.store)))
    save(fleet, B)
    catalog.rebuild(backend, listing, now=0)
    assert listed(fleet) == ["b", "a"]


def test_savers_that_come_at_once_to_a_full_catalog_are_both_in_it(tmp_path):
    fleet = filled(tmp_path / "full", 0)
    before = shutil.copytree(fleet.store / "catalog", tmp_path / "before")
    save(fleet, A)
    with_a = shutil.move(fleet.store / "catalog", tmp_path / "with-a")
    shutil.copytree(before, fleet.store / "catalog")
    save(fleet, B)
    shutil.copytree(with_a, fleet.store / "catalog", dirs_exist_ok=True)
    assert set(listed(fleet)[:2]) == {"a", "b"}


def test_a_store_without_one_is_listed_and_its_next_saver_names_all_its_keys(fleet):
    save(fleet, A)
    shutil.rmtree(fleet.store / "catalog")
    assert fleet.pod(key=B).load().inherited_from == A.id
    save(fleet, C)
    assert set(listed(fleet)) == {"a", "c"}


def test_a_sync_and_a_purge_leave_it_true(fleet, tmp_path):
    save(fleet, A), save(fleet, B)
    cli_json("sync", fleet.store, (copy := Fleet(tmp_path, tmp_path / "copy")).store)
    cli_json("purge", "--store", fleet.store, "--key", "a")
    assert (set(listed(copy)), listed(fleet)) == ({"a", "b"}, ["b"])


@pytest.mark.parametrize("fault", ["damaged", "out of date"])
def test_a_catalog_that_is_wrong_misleads_no_miss(fleet, fault):
    save(fleet, A)
    save(fleet, B)
    for path in fleet.store.glob("catalog/*") if fault == "damaged" else ():
        path.write_text("rubbish")
    for layer in fleet.store.glob(f"keys/{B.id}/*"):
        layer.unlink()
    assert fleet.pod(key=C).load().inherited_from == A.id


def test_what_killed_writers_of_a_note_and_a_catalog_left_goes_after_an_hour(fleet):
    save(fleet, A)
    old = [fleet.store / f"keys/{A.id}/1-ab.note.part", fleet.store / f"catalog/{'a' * 24}.part"]
    recent = fleet.store / f"catalog/{'b' * 24}.part"
    for path in [*old, recent]:
        path.write_text("half")
    make_older(old, 4000)
    upkeep.keep_store(fleet.pod().cache.backend, Retention(), time.time())
    assert [path.exists() for path in [*old, recent]] == [False, False, True]
