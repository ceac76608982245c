"""The built-in store's real server under uneven load. Its clients yield the cores, as if on other nodes."""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.report import interleaved, table
from compilecache.keys.key import Key
from compilecache.protocol.outcomes import CacheError
from compilecache.store.backends.address import open_store
from tests.helpers import Fleet, kernels
from tests.stores.built_in import StoreServer, fill

MB, SIZE = 1 << 20, 50 << 30
ROUNDS, NEIGHBOURS, LOADERS, LOADERS_IN_A_PROCESS = 5, 100, 1000, 125
PODS = [f"pod-{number}" for number in range(LOADERS)]
PROCESSES = multiprocessing.get_context("fork")


def run():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    beside_others()
    spent = {keys: cpu_of_a_save(keys) for keys in (0, 1000, 10_000)}
    rows = ((f"full, with {keys:,} keys" if keys else "empty", s, f"{s / spent[0]:.2f}x") for keys, s in spent.items())
    table(["A save of 200 MB, to a disk that is", "the server's CPU seconds", "of the first"], *rows)
    crowd()


@contextmanager
def server_with(keys, layer_size=1):
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name, "data/stores/a/cache"), keys, layer_size)
        with StoreServer(Path(name), SIZE, PODS) as server:
            yield server


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def peak_mb(server):
    kibibytes = Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return round(int(kibibytes) * 1024 / 1e6)


def beside_others():
    def load(namespace, others):
        def once():
            pod = Fleet(server.folder, server.address(namespace)).pod()
            result = pod.load()
            assert result.files == 40, result
            shutil.rmtree(pod.root)
            return result.seconds

        with others:
            return median(once() for _ in range(5))

    with server_with(10_000) as server:
        for namespace in "ab":
            Fleet(server.folder, server.address(namespace)).pod(kernels("k", 40, MB)).save()
        layer = max(open_store(server.address()).blobs("keys"), key=lambda blob: blob.size).name
        storms = {
            "reads": lambda store: store.read(layer, 0, 2 * MB),
            "listings of 10,000 keys": lambda store: store.blobs("keys"),
            "writes": lambda store: store.put(f"storm/{os.urandom(8).hex()}", [bytes(MB // 8)]),
        }
        ways = {
            "alone": lambda: load("a", nullcontext()),
            f"{NEIGHBOURS} frozen readers of its own namespace": lambda: load("a", frozen(server, layer)),
        }
        for name, request in storms.items():
            title = f"another namespace's {NEIGHBOURS} pods, in a storm of {name}"
            ways[title] = lambda request=request: load("b", storm(server, request))
        found = interleaved(ROUNDS, ways)
    rows = ((name, seconds, f"{seconds / found['alone']:.2f}x") for name, seconds in found.items())
    table(["A load of 40 MB, beside", "seconds", "of the first"], *rows)


@contextmanager
def frozen(server, layer, pods=PODS[:NEIGHBOURS]):
    with ExitStack() as stack:
        for pod in pods * 2:  # A loader has two connections.
            stack.enter_context(server.frozen_reader(pod, f"blobs/{layer}?offset=0&size={40 * MB}"))
        time.sleep(1)
        yield


@contextmanager
def storm(server, request):
    def keep_asking(pod):
        store = open_store(server.address(pod=pod)).without_retries()
        while True:
            with suppress(CacheError):
                request(store)

    def from_all():
        os.nice(19)
        list(ThreadPoolExecutor(NEIGHBOURS).map(keep_asking, PODS[:NEIGHBOURS]))

    (process := PROCESSES.Process(target=from_all, daemon=True)).start()
    try:
        time.sleep(3)
        yield
    finally:
        process.kill()
        process.join()
        time.sleep(1)


def cpu_of_a_save(keys):
    cost = SIZE // 100_000  # Of each file, beyond its bytes.
    with server_with(keys, (int(0.9 * SIZE) - 4 * cost) // max(keys, 1) - 3 * cost) as server:
        pod, before = Fleet(server.folder, server.address()).pod(kernels("k", 200, MB)), cpu_seconds(server)
        assert pod.save().status == "saved"
        assert ("dropped_keys_total{" in server.page("metrics")) == bool(keys)
        return cpu_seconds(server) - before


def crowd():
    """Each loader is a thread with a real load, of a key whose files it then deletes."""

    def load(name):
        pod = Fleet(server.folder, server.address(pod=name)).pod(key=key)
        gate.wait()
        result = pod.load()
        shutil.rmtree(pod.root)
        return result

    def load_some(pods):
        os.nice(19)
        threading.stack_size(1 << 20)
        sys.setswitchinterval(0.05)
        results.put(list(ThreadPoolExecutor(len(pods)).map(load, pods)))

    key, gate, results = Key({"name": "crowd"}), PROCESSES.Barrier(LOADERS, timeout=600), PROCESSES.Queue()
    with server_with(10_000) as server:
        Fleet(server.folder, server.address()).pod(kernels("k", 8, MB), key=key).save()
        parts, before = range(0, LOADERS, LOADERS_IN_A_PROCESS), cpu_seconds(server)
        for first in parts:
            PROCESSES.Process(target=load_some, args=(PODS[first:][:LOADERS_IN_A_PROCESS],), daemon=True).start()
        loads = [each for _ in parts for each in results.get(timeout=900)]
        spent, peak = cpu_seconds(server) - before, peak_mb(server)
        open_store(server.address()).put("other/large", [bytes(40 * MB)])
        with frozen(server, "other/large", PODS):
            frozen_peak = peak_mb(server)
        table(
            [f"{LOADERS:,} loaders of 8 MB at once, among 10,000 keys", ""],
            ("loaded whole", sum((each.files, each.reason) == (8, "") for each in loads)),
            ("seconds of the slowest", max(each.seconds for each in loads)),
            ("the server's peak MB", peak),
            ("and with all of them frozen in a read", frozen_peak),
            ("MB served for each of its CPU seconds", round(LOADERS * 8 / spent)),
        )
