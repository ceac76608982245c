"""One key holds a variant for each set of observed factors."""

import os

import pytest

from compilecache.engine.load import Load
from compilecache.keys.key import PENDING, UNKNOWN, Key
from compilecache.keys.reuse import Refusal
from compilecache.protocol.settings import Retention
from compilecache.store import upkeep
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep import retention
from tests.engine.test_inheritance import (
    ALL_KEYS,
    GRAPHS,
    KERNELS,
    NAMED_WITH_TOOL_VERSIONS,
    OTHER_TRITON,
    PARENT,
)
from tests.helpers import Fleet, as_if_at_once, cli_json, kernels, noise
from tests.layouts import without

OBSERVED = {"imageID": "a", "code:/app": "a", "config:/etc/model": "a", "env:GAIN": "a"}
GRAPH = "inductor/aotautograd/a/one"


def key(changes=(), **factors):
    return Key(PARENT | factors, OBSERVED | dict(changes))


def version(number):
    return key({"imageID": str(number)})


def aged(fleet, seconds=1000):
    for path in fleet.store.glob("keys/*/*"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


@pytest.mark.parametrize("is_checked_engine", [False, True])
@pytest.mark.parametrize(
    ("change", "inherited"),
    [
        ({"imageID": "b"}, NAMED_WITH_TOOL_VERSIONS),
        ({"fetched": UNKNOWN}, NAMED_WITH_TOOL_VERSIONS),
        ({"packages:/app": "b"}, NAMED_WITH_TOOL_VERSIONS),
        ({"code:/app": "b"}, without(KERNELS, "/modelinfos/")),
        ({"config:/etc/model": "b"}, without(KERNELS, "/modelinfos/")),
        ({"env:GAIN": "b"}, KERNELS),
    ],
    ids=lambda value: next(iter(value)) if len(value) == 1 else "",
)
def test_another_variant_inherits_only_what_its_name_covers(fleet, change, inherited, is_checked_engine):
    fleet.pod(ALL_KEYS, key=key()).save()
    pod = fleet.pod(key=key(change), is_checked_engine=is_checked_engine)
    result = pod.load()
    assert (pod.files.keys(), result.differs, result.is_a_hit) == (inherited.keys(), tuple(change), False)
    assert sum(result.withheld.values()) == len(ALL_KEYS) - len(inherited)
    assert result.withheld[Refusal.GRAPH] >= len(GRAPHS)
    assert fleet.warm_pod(key=key()).files.keys() == ALL_KEYS.keys()


@pytest.mark.parametrize(
    ("is_checked_engine", "observed", "crosses"),
    [
        (True, {"imageID": "a"}, True),
        (False, {"imageID": "a"}, False),
        *((True, {f"{kind}:/plugins": "a"}, False) for kind in ("code", "packages", "config")),
    ],
)
def test_a_handwritten_kernel_crosses_a_flag_only_in_an_engine_with_no_code_added(
    fleet, is_checked_engine, observed, crosses
):
    fleet.pod(OTHER_TRITON, key=Key(PARENT, observed)).save()
    pod = fleet.warm_pod(key=Key(PARENT | {"arg:--x": "2"}, observed), is_checked_engine=is_checked_engine)
    assert bool(pod.files) == crosses


def test_what_was_stored_without_observed_factors_is_whole_only_for_a_pod_that_has_none(fleet):
    fleet.pod(ALL_KEYS, key=Key(PARENT)).save()
    assert fleet.warm_pod(key=Key(PARENT)).files.keys() == ALL_KEYS.keys()
    for observed in ({"imageID": "a"}, {"imageID": PENDING}, {"env:GAIN": "a"}):
        assert fleet.warm_pod(key=Key(PARENT, observed)).files.keys() == NAMED_WITH_TOOL_VERSIONS.keys()


def test_a_pod_with_no_observed_factors_gets_no_variants_graphs(fleet):
    fleet.pod(ALL_KEYS, key=Key(PARENT, {"code:/app": "a"})).save()
    assert not fleet.warm_pod(key=Key(PARENT)).files.keys() & GRAPHS.keys()


def test_an_unknown_factor_equals_no_other_and_keeps_only_what_does_not_depend_on_it(fleet):
    result = fleet.pod(ALL_KEYS, key=key({"fetched": UNKNOWN})).save()
    assert (result.files, result.reason) == (len(NAMED_WITH_TOOL_VERSIONS), "CodeUnknown")
    pod = fleet.pod(key=key({"fetched": UNKNOWN}))
    assert (pod.load().differs, pod.files.keys()) == (("fetched",), NAMED_WITH_TOOL_VERSIONS.keys())
    assert pod.save().status == "skipped"


def test_a_change_under_a_running_pod_copies_nothing_that_the_store_has(fleet):
    (pod := fleet.pod(ALL_KEYS, key=key())).save()
    result = pod.using(key=key({"env:GAIN": UNKNOWN})).write(kernels("new")).save()
    assert (result.files, result.reason) == (len(kernels("new")), "")


def test_what_is_written_after_the_last_look_at_the_key_waits_for_the_next(fleet):
    pod = fleet.pod({GRAPH: "graph"}, key=key())
    written_at = (pod.root / GRAPH).stat().st_mtime
    assert (pod.save(observed_at=written_at - 1).files, pod.save(observed_at=written_at + 1).files) == (0, 1)


def test_a_pending_factor_is_taken_from_the_latest_variant_that_agrees_in_the_others(fleet):
    for stored in (version(1), version(2), key({"imageID": "3", "env:GAIN": "b"}), version(UNKNOWN)):
        fleet.pod({GRAPH: stored.observed["imageID"]} | NAMED_WITH_TOOL_VERSIONS, key=stored).save()
        aged(fleet)
    load = Load((pod := fleet.pod(key=version(PENDING))).cache)
    assert (load.run().is_a_hit, load.cache.key, pod.files[GRAPH]) == (True, version(2), b"2")


def test_a_layer_cannot_pass_for_another_variants(fleet):
    fleet.pod({GRAPH: "1"}, key=version(1)).save()
    [layer] = fleet.layers
    layer.rename(layer.with_name(layer.name.replace(version(1).variant, version(2).variant)))
    pod = fleet.pod(key=version(2))
    assert (pod.load().reason, pod.files) == ("LayerDamaged", {})


def test_compaction_and_sync_keep_variants_apart_and_a_purge_takes_them_all(fleet, tmp_path):
    for number in (1, 2):
        as_if_at_once(fleet, [{GRAPH: str(number)}] * 3, key=version(number))
    upkeep.prune(fleet.pod().cache.backend, Keyring(), Retention())
    copy = Fleet(tmp_path, tmp_path / "copy")
    assert cli_json("sync", fleet.store, copy.store)["files"] == len(fleet.layers) == 2
    assert [copy.warm_pod(key=version(number)).files[GRAPH] for number in (1, 2)] == [b"1", b"2"]
    cli_json("purge", "--store", copy.store, "--key", version(1).id)
    assert copy.layers == []


def kept(fleet, numbers):
    pods = (fleet.pod(key=version(number), read_only=True) for number in numbers)
    return [number for number, pod in zip(numbers, pods, strict=True) if pod.load().is_a_hit]


def test_a_full_store_drops_the_least_recently_used_variants_of_the_savers_own_key(fleet):
    for number in range(3):
        fleet.pod({GRAPH: noise(10_000, number)}, key=version(number)).save()
        aged(fleet)
    fleet.warm_pod(key=version(0))
    fleet.pod({GRAPH: noise(10_000)}, key=version(3), retention=Retention(max_size=25_000)).save()
    assert kept(fleet, range(4)) == [0, 3]


def test_a_tag_that_moves_every_night_leaves_a_bounded_number_of_variants(fleet):
    nights = range(retention.MOST_VARIANTS + 3)
    for number in nights:
        fleet.pod({GRAPH: str(number)}, key=version(number)).save()
        aged(fleet)
    assert kept(fleet, nights) == list(nights[3:])
