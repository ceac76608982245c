"""A cold crowd and a year of keys, as counts of bytes and requests."""

import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import table
from compilecache.engine.life_cycle import LifeCycle
from compilecache.engine.save import run_upkeep, save
from compilecache.engine.save.publishing import OnContention, Phase, Timing, WorkloadState
from compilecache.keys.key import key_here
from hack.testbed import servers
from hack.testbed.bucket_mounts import mounted
from hack.testbed.proxy import Proxy
from tests.helpers import COMMAND, Faulty, Fleet, forked, kernels, write

SAVERS = 100
SIDECARS_DATA_LIMIT = int(((128 - 32) << 20) * 0.9)  # What the agent allows itself in a container of 128Mi.


def crowd():
    with servers.seaweedfs() as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "source", kernels("shared", 50, 1_000_000))
        places = {"a folder": lambda: folder / os.urandom(4).hex(), "S3": server.url}
        rows = [
            (place, manner.name, *at_once(Fleet(folder, store()), manner))
            for place, store in places.items()
            for manner in OnContention
        ]
        table(["100 savers of the same 50 MB", "in a crowd", "layers written", "MB written", "MB read"], *rows)
        rows = [(place, *compactors(Fleet(folder, store()))) for place, store in places.items()]
        table(
            ["100 savers of one new file each, onto 100 layers of 2 MB", "compactors", "MB read", "layers left"], *rows
        )
        many_layers(folder)


class Traffic:
    """What forked savers ask of one store."""

    def __init__(self):
        self.start = multiprocessing.Barrier(SAVERS)
        self._counts = {name: multiprocessing.Value("q") for name in ("layers", "written", "read", "compactors")}

    def __getitem__(self, name):
        return self._counts[name].value

    def add(self, name, amount):
        with self._counts[name].get_lock():
            self._counts[name].value += amount

    def counting(self, pod, own_layers):
        def counted(chunks):
            for chunk in chunks:
                self.add("written", len(chunk))
                yield chunk

        def count(operation, *arguments):
            if operation == "put":
                self.add("layers", 1)
                own_layers.append(arguments[0])
                pod.cache.backend.put(arguments[0], counted(arguments[1]))
                return True
            if operation == "read":
                self.add("read", len(data := pod.cache.backend.read(*arguments)))
                return data
            return None

        return pod.using(backend=Faulty(pod.cache.backend, count))


def compactors(fleet):
    def fill():
        (pod := fleet.pod(kernels("old", 20, 100_000))).save()
        [layer] = pod.cache.key_folder.view().layers
        content = pod.cache.backend.read(layer.name, 0, 1 << 30)
        for _ in range(SAVERS - 1):
            pod.cache.key_folder.add(1, [content])

    def saver(number):
        pod = traffic.counting(fleet.pod(kernels(number, 1)), own_layers := [])
        traffic.start.wait()
        assert pod.save().status == "saved"
        traffic.add("compactors", len(own_layers) > 1)

    def count_layers():
        assert len(fleet.warm_pod().files) == 20 + SAVERS
        left.value = len(fleet.pod().cache.key_folder.view().layers)

    traffic, left = Traffic(), multiprocessing.Value("q")
    assert not forked(fill)()
    assert not any(wait() for wait in [forked(lambda number=number: saver(number)) for number in range(SAVERS)])
    assert not forked(count_layers)()
    return traffic["compactors"], round(traffic["read"] / 1e6), left.value


def at_once(fleet, manner):
    traffic = Traffic()

    def saver(root):
        pod = traffic.counting(fleet.pod_at(root), [])
        traffic.start.wait()
        while (result := pod.save(on_contention=manner)).unfinished and manner == OnContention.DEFER:
            time.sleep(5)
        assert not result.reason, result

    def all_are_stored():
        assert len(fleet.warm_pod().files) == 50

    roots = [fleet.pod().root for _ in range(SAVERS)]
    for root in roots:
        shutil.copytree(fleet.folder / "source", root, copy_function=os.link, dirs_exist_ok=True)
    assert not any(wait() for wait in [forked(lambda root=root: saver(root)) for root in roots])
    assert not forked(all_are_stored)()  # Here, obstore's threads would hang the next children.
    return traffic["layers"], round(traffic["written"] / 1e6), round(traffic["read"] / 1e6)


def many_layers(folder):
    def command(verb, limit=resource.RLIM_INFINITY):
        """Returns its peak memory in MB. GNU time's child starts small, whatever we hold."""
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *COMMAND, verb, "--store", fleet.store, "--dir", root],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)) or small_stacks(),
            capture_output=True,
            text=True,
            check=True,
        )
        return round(int(done.stderr.split()[-1]) / 1024)

    fleet, root = Fleet(folder, folder / "layers"), folder / "root"
    write(root, kernels("small", 10_000, 200))
    command("save")
    [layer], peaks = fleet.layers, []
    for count in (1, 100):
        for number in range(1, count):
            shutil.copy(layer, layer.with_name(f"1-{number:024x}.layer"))
        shutil.rmtree(root)
        peaks.append(command("load"))
    compactor = command("save", SIDECARS_DATA_LIMIT)
    table(
        ["10,000 files", "peak MB", "of one layer"],
        ("a load of 1 layer", peaks[0], "1.00x"),
        ("a load of 100 layers", peaks[1], f"{peaks[1] / peaks[0]:.2f}x"),
        (
            f"merging them into {len(fleet.layers)}, under a 128Mi sidecar's limit",
            compactor,
            f"{compactor / peaks[0]:.2f}x",
        ),
    )


def small_stacks():
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))  # As the agent gives its threads.


def year():
    with servers.seaweedfs() as server, tempfile.TemporaryDirectory() as name:
        folder, rows, filled = Path(name), [], 0

        def key(number):
            return key_here({"name": "model", "arg:--length": str(number)}, "/cache")

        def requests(work):
            """On a node that has not seen the store yet."""
            with Proxy(server.endpoint).running() as proxy, mounted("s3fs", proxy.endpoint, folder / "s3fs", 0, 900):
                proxy.requests.clear()
                result = work(Fleet(folder, folder / "s3fs/year"))
                assert not result.reason, result
                return proxy.requests.total()

        def one_file(fleet, number):
            return fleet.pod(kernels(os.urandom(4).hex(), 1), key=key(number), save_timeout=3600).save()

        def fill(number):
            save(direct.pod(kernels(number, 1), key=key(number)).cache, Timing())

        def measure(keys):
            return (
                requests(lambda fleet: fleet.pod(key=key("new")).load()),
                requests(lambda fleet: fleet.pod(key=key(keys - 1)).load()),
                requests(lambda fleet: one_file(fleet, keys - 1)),
            )

        direct = Fleet(folder, server.url(prefix="year"))
        for keys in (10, 10_000):
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(fill, range(filled, keys)))
            filled = keys
            rows.append((keys, *measure(keys)))
        table(["Keys, through s3fs", "requests of a miss", "of a hit", "of a one-file save"], *rows)


def huge_root():
    """The sidecar's own loop, in real time."""
    with tempfile.TemporaryDirectory() as name:
        pod = Fleet(Path(name)).pod({f"inductor/{n % 1000:02x}/{n // 4000}/{n}": "x" for n in range(200_000)})
        life = LifeCycle(pod.cache)

        def until_saved(at_most):
            """Returns the seconds that passed, and the share of a core that they took."""
            started, cpu = time.monotonic(), time.process_time()
            while time.monotonic() < started + at_most:
                time.sleep(life.interval)
                if life.is_save_due(WorkloadState.WORKS, Phase.RUNNING):
                    run_upkeep(pod.cache, life.save(WorkloadState.WORKS, Phase.RUNNING))
                    break
            return (passed := time.monotonic() - started), (time.process_time() - cpu) / passed

        time.sleep(3)
        until_saved(600)
        _, idle = until_saved(600)
        pod.write(kernels("new", 1))
        seconds, _ = until_saved(600)
        assert len(pod.cache.key_folder.view().layers) == 2
        table(
            ["200,000 files in 50,000 folders", ""],
            ("idle, of a core", f"{idle:.1%}"),
            ("a new file is saved after", f"{seconds:.0f} s"),
        )
