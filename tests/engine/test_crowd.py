"""Many pods that start cold together write few copies, and whatever they leave can be loaded and mended."""

import os
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from compilecache.engine.save.publishing import OnContention
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store import intents, names
from compilecache.store.names import Kind
from compilecache.store.upkeep import tend_key
from compilecache.store.upkeep.compaction import MAX_LAYERS
from compilecache.support.clock import Clock
from tests.helpers import KEY, Faulty, as_if_at_once, kernels

SHARED = kernels("shared", 3, 100_000)


class NeverSleeps(Clock):
    def sleep(self, seconds):
        raise AssertionError("it waited")


class Uploading:
    """Pods whose uploads have begun, one after another, and end with the block."""

    def __init__(self, fleet, pods_files):
        self._fleet, self._pods_files = fleet, pods_files
        self._may_end, self._threads = threading.Event(), ThreadPoolExecutor(len(pods_files))

    def __enter__(self):
        for files in self._pods_files:
            has_begun, pod = threading.Event(), self._fleet.pod(files)

            def hold(operation, *_, has_begun=has_begun):
                if operation == "put":
                    has_begun.set()
                    self._may_end.wait()

            self._threads.submit(
                pod.using(backend=Faulty(pod.cache.backend, hold)).save, on_contention=OnContention.PROCEED
            )
            assert has_begun.wait(60)
        return self._may_end

    def __exit__(self, *_):
        self._may_end.set()
        self._threads.shutdown()


def test_a_running_pod_comes_back_after_another_has_uploaded_and_saves_only_the_rest(fleet):
    pod = fleet.pod(SHARED | kernels("own", 1), clock=NeverSleeps())
    with Uploading(fleet, [SHARED]):
        result = pod.save(on_contention=OnContention.DEFER)
    assert (result.status, result.reason, "other savers are at work" in result.message) == ("skipped", "", True)
    assert pod.save(on_contention=OnContention.DEFER).files == 1
    assert fleet.warm_pod().files == pod.files


def test_a_single_save_waits_for_it_instead(fleet):
    class EndsTheUpload(Clock):
        def sleep(self, seconds):
            may_end.set()
            super().sleep(seconds)

    with Uploading(fleet, [SHARED]) as may_end:
        assert fleet.pod(SHARED | kernels("own", 1), clock=EndsTheUpload()).save().files == 1


@pytest.mark.parametrize(
    ("others", "own", "status"), [(2, SHARED, "saved"), (3, SHARED, "skipped"), (3, SHARED | kernels("own"), "saved")]
)
def test_a_last_save_never_waits_and_is_left_out_only_if_three_others_have_the_same(
    fleet, others, own, status, monkeypatch
):
    monkeypatch.setattr(intents, "_RELIED_ON_FOR", 100)  # However slow this machine is.
    with Uploading(fleet, [SHARED] * others):
        assert fleet.pod(own, clock=NeverSleeps()).save(on_contention=OnContention.PROCEED).status == status


def test_a_saver_that_has_died_holds_nobody_up_for_long(fleet):
    pod = fleet.pod(SHARED)
    pod.cache.backend.mark(dead := names.unique(KEY.id, 1, Kind.INTENT, label="0" * 28))
    assert pod.save(on_contention=OnContention.DEFER).status == "skipped"
    then = (fleet.store / dead).stat().st_mtime - intents.HONOURED_FOR - 1
    os.utime(fleet.store / dead, (then, then))
    assert pod.save(on_contention=OnContention.DEFER).status == "saved"


def test_a_saver_that_another_overtakes_compares_again(fleet):
    def overtake(operation, *arguments):
        if operation == "mark" and arguments[0].endswith(Kind.INTENT) and not fleet.layers:
            fleet.pod(SHARED).save()

    pod = fleet.pod(SHARED)
    assert (pod.using(backend=Faulty(pod.cache.backend, overtake)).save().status, len(fleet.layers)) == ("skipped", 1)


def copies(fleet, files, count):
    as_if_at_once(fleet, [files])
    [layer] = fleet.layers
    for n in range(1, count):
        shutil.copy(layer, layer.with_name(f"1-{n:024x}.layer"))


def test_however_many_layers_there_are_only_the_holder_of_the_lease_compacts(fleet):
    copies(fleet, kernels("a"), 100)
    reads, cache = [], fleet.pod().cache
    with cache.backend.lease(names.fixed(KEY.id, 1, Kind.LEASE)):
        backend = Faulty(cache.backend, lambda operation, *_: reads.append(1) if operation == "read" else None)
        tend_key(fleet.pod(backend=backend).cache.key_folder)
    assert (reads, len(fleet.layers)) == ([], 100)


def test_a_warm_pod_that_has_nothing_to_save_mends_them(fleet):
    copies(fleet, kernels("a"), 100)
    assert (fleet.warm_pod().save().status, len(fleet.layers)) == ("skipped", 1)


def test_copies_cost_a_load_little_memory_and_are_not_read(fleet, tmp_path):
    def held_by_a_view():
        key_folder = fleet.pod().cache.key_folder
        tracemalloc.start()
        view = key_folder.view()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held, sum(bool(layer.units) for layer in view.layers)

    as_if_at_once(fleet, [files := kernels("a", 500, 10)])
    one, _ = held_by_a_view()
    as_if_at_once(fleet, [files] * 19)
    many, layers_to_read = held_by_a_view()
    assert (many < 2 * one, layers_to_read) == (True, 1)
    assert fleet.warm_pod().files == files


def denying_deletes(pod, ending=""):
    def deny(operation, *arguments):
        if operation == "delete" and arguments[0].endswith(ending):
            raise CacheError(ErrorReason.STORE_UNWRITABLE, "cannot delete")

    return pod.using(backend=Faulty(pod.cache.backend, deny), clock=NeverSleeps())


def test_denied_deletes_are_reported_and_nothing_is_merged_in_vain(fleet):
    pod = denying_deletes(fleet.pod())
    results = [pod.write(kernels(n, 3, 100_000)).save() for n in range(MAX_LAYERS + 3)]
    assert {(result.status, result.reason) for result in results} == {("saved", "DeletesDenied")}
    assert (len(fleet.layers), fleet.warm_pod().files) == (MAX_LAYERS + 3, pod.files)


def test_layers_that_cannot_be_deleted_are_merged_only_once(fleet):
    pod = denying_deletes(fleet.pod(), ".layer")
    for n in range(MAX_LAYERS + 3):
        pod.write(kernels(n)).save()
    assert (len(fleet.layers), fleet.warm_pod().files) == (MAX_LAYERS + 4, pod.files)


def test_a_saver_that_cannot_withdraw_its_intent_does_not_stand_back(fleet):
    with Uploading(fleet, [SHARED]):
        assert denying_deletes(fleet.pod(SHARED)).save(on_contention=OnContention.DEFER).status == "saved"


def test_nor_does_one_that_has_nothing_to_save_merge_in_vain(fleet):
    copies(fleet, kernels("a"), 20)
    denying_deletes(fleet.warm_pod()).save()
    assert len(fleet.layers) == 20
