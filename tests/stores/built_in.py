"""The built-in store's real server in a process of its own, with an API server in memory."""

import asyncio
import json
import multiprocessing
import os
import socket
import ssl
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from compilecache import support
from compilecache.api.names import CACHE
from compilecache.kube.authority import new_authority, new_server
from compilecache.kube.client import Kube
from compilecache.protocol.pod_config import STORES_PATH
from compilecache.store_server.authorizer import Authorizer
from compilecache.store_server.disk import Disk
from compilecache.store_server.serving import serve
from compilecache.support.clock import Clock
from compilecache.support.tls import trusting
from hack.testbed import servers
from hack.testbed.cluster import eventually
from tests.simulation.api_server import ApiServer, Connection, pod_token

HOST = "localhost"
STALLED_SIZE = 12_345  # Writing this much waits while the server's folder holds a file named "stall".
NAMESPACES = ("a", "b", "c")
CACHES = {"cache": {}, "other": {}, "reader": {"mode": "ReadOnly", "storage": {"subPath": "cache"}}}

# Importing the server takes longer than most of its tests, so each is forked from a process that has done that.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


class StoreServer:
    """Each namespace has the CompileCaches above, and for each a pod of the same name."""

    def __init__(self, folder, size=1 << 30, more_pods=()):
        """`more_pods` are in the first namespace, and use its first CompileCache."""
        self.folder, self.size, self._more_pods = folder, size, more_pods
        self._reserved = [servers.reserved_port(), servers.reserved_port()]  # Also while it is down.
        self.ports = [reserved.getsockname()[1] for reserved in self._reserved]
        self.process = None
        authority = new_authority()
        own, self.ca = new_server(authority, HOST), authority.certificate.decode()
        servers.secret(folder, {"tls.pem": (own.key + own.certificate).decode()})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        for reserved in self._reserved:
            reserved.close()
        assert "Traceback" not in (log := (self.folder / "log").read_text()), log

    def start(self):
        arguments = self.folder, self.size, self.ports, self._more_pods
        self.process = PROCESSES.Process(target=main, args=arguments, daemon=True)
        self.process.start()
        eventually(lambda: self.page("readyz"), interval=0.05)
        return self

    def kill(self):
        self.process.kill()
        self.process.join()

    def page(self, name):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self.ports[1]}/{name}") as response:
            return response.read().decode()

    def frozen_reader(self, pod, path):
        """Returns a connection that has asked for something in the first store, and reads only the status."""
        plain = socket.socket()
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        plain.settimeout(60)
        plain.connect(("127.0.0.1", self.ports[0]))
        connection = trusting(self.ca).wrap_socket(plain, server_hostname=HOST)
        headers = f"Host: {HOST}\r\nAuthorization: Bearer {token_of('a', pod)}\r\n"
        connection.sendall(f"GET {STORES_PATH}/a/cache/{path} HTTP/1.1\r\n{headers}\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        return connection

    def address(self, namespace="a", pod="cache", store=None, **changes):
        """Of a store, as that pod reaches it. `changes` are to its token or its contact."""
        token = changes.pop("token", token_of(namespace, pod))
        contact = {"host": "", "ca": "", "store_host": HOST, "store_ca": self.ca, "store_port": self.ports[0]} | changes
        files = {"token": token, "operator": json.dumps(contact)}
        mounted = servers.secret(self.folder / f"pod-{abs(hash(str(files)))}", files)
        return f"builtin://{store or f'{namespace}/cache'}?pod={mounted}"


def fill(store, keys, layer_size):
    """With keys as pods leave them, the oldest first. Their layers are holes."""
    for number in range(keys):
        (folder := store / f"keys/{number:016x}").mkdir(parents=True)
        for kind, size in (("layer", layer_size), ("used", 0), ("note", 0)):
            with open(path := folder / f"1-{number:024x}.{kind}", "wb") as file:
                file.truncate(size)
            os.utime(path, (number, number))


def token_of(namespace, pod):
    return pod_token(namespace, pod, f"{namespace}-{pod}")


def add_pod(api, namespace, name, cache):
    body = api.put("pods", {"metadata": {"name": name, "labels": {CACHE: cache}}}, namespace)
    body["metadata"]["uid"] = f"{namespace}-{name}"


async def serve_the_store(folder, size, ports, more_pods):
    class RealClock(Clock):
        loop = asyncio.get_running_loop()

    def stall(fd, size):
        while size == STALLED_SIZE and Path(folder, "stall").exists():
            time.sleep(0.05)

    support.disk.start_writeback = stall
    api = ApiServer(RealClock())
    for namespace in NAMESPACES:
        for name, spec in CACHES.items():
            api.put("compilecaches", {"metadata": {"name": name}, "spec": spec}, namespace)
            add_pod(api, namespace, name, name)
    for name in more_pods:
        add_pod(api, "a", name, "cache")
    authorizer = Authorizer(Kube(Connection(api, "store", lambda: False)), (), Clock())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(Path(folder, "tls.pem"))
    RealClock.loop.add_reader(multiprocessing.parent_process().sentinel, sys.exit)  # The tests have ended.
    disk = Disk(f"{folder}/data", size, authorizer.tenants)
    await serve(disk, authorizer, tls, lambda: True, [("127.0.0.1", port) for port in ports])


def main(folder, size, ports, more_pods):
    with open(folder / "log", "a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    asyncio.run(serve_the_store(folder, size, ports, more_pods))
