"""Loads from a real S3 server on loopback: their speed, and what a crowd of them asks of the server."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

from benchmarks.report import interleaved, table
from benchmarks.transfer import OURS, ROOT, SHARED, WORK, corpus, emptied, measure, timed
from compilecache.engine.cache import Cache
from compilecache.engine.load import load
from compilecache.engine.load.unpack import Unpacker
from compilecache.engine.root import CacheRoot
from compilecache.keys.key import key_here
from compilecache.protocol.settings import Settings
from compilecache.store.backends.address import open_store
from compilecache.store.backends.bucket_access import Timeouts
from compilecache.store.layer.reader import Layer
from compilecache.support.buffers import Buffers
from hack.testbed import servers
from hack.testbed.proxy import Proxy

ROUNDS = 5


def run():
    source = corpus(10_000, 500_000_000)
    with servers.seaweedfs() as server:
        bucket, archive = server.url(prefix="bench"), f"{server.endpoint}/{servers.OPEN_BUCKET}/all.tar.gz"
        emptied(SHARED, ROOT)
        timed(f"cp -a {source}/. {ROOT} && tar -C {ROOT} -czf {SHARED}/all . && curl -sf -T {SHARED}/all {archive}")
        for store in (SHARED, bucket):
            timed([OURS, "save", "--store", store, "--dir", ROOT])

        def restore(command):
            emptied(ROOT)
            seconds, _ = timed(command)
            assert measure(ROOT) == measure(source)
            return seconds

        ways = {
            "from a folder": [OURS, "load", "--store", SHARED, "--dir", ROOT],
            "from the S3 server": [OURS, "load", "--store", bucket, "--dir", ROOT],
            "one tar.gz from the S3 server": f"curl -sf {archive} | tar -C {ROOT} -xz",
        }
        found = interleaved(ROUNDS, {name: partial(restore, command) for name, command in ways.items()})
        table(
            ["Load", "seconds", "of the first"],
            *((n, s, f"{s / found['from a folder']:.2f}x") for n, s in found.items()),
        )
        table(["Loaders at once", "GET", "PUT", "DELETE", "MB served"], *(crowd(server, n) for n in (1, 10, 100)))
    emptied(SHARED, ROOT)


def crowd(server, count):
    """Each is a load with its own client. They share one machine, so they discard what they read, and are patient."""

    def loader(number):
        store = open_store(server.url(prefix="bench", endpoint=proxy.endpoint))
        root = CacheRoot(f"{WORK}/crowd/{number}")
        result = load(Cache(store, root, key_here({"name": "default"}, str(ROOT)), Settings(load_timeout=1800)))
        assert (result.status, result.reason) == ("loaded", ""), result

    with (
        Proxy(server.endpoint).running() as proxy,
        patch.object(Layer, "content", lambda *_: b""),
        patch.object(Unpacker, "_write", lambda *_: []),
        patch("compilecache.store.backends.bucket.Timeouts", lambda *_, **__: Timeouts(600, 600)),
        patch.object(Buffers, "take", lambda _: None),
        patch.object(Unpacker, "_make", lambda *_: None),
        patch.object(Unpacker, "_finish", lambda *_: None),
        patch("compilecache.engine.load.restore._commit", lambda *_, **__: None),
        patch("compilecache.engine.load._MARKER_TIMEOUT", 600),
        ThreadPoolExecutor(count) as threads,
    ):
        list(threads.map(loader, range(count)))
    shutil.rmtree(WORK / "crowd")
    deletes = proxy.requests["DELETE"] + proxy.requests["POST"]
    return (
        count,
        proxy.requests["GET"] + proxy.requests["HEAD"],
        proxy.requests["PUT"],
        deletes,
        round(proxy.bytes_served / 1e6),
    )
