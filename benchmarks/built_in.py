"""Loads from the built-in store's real server, beside loads from a folder. The loaders have real pods' tokens."""

import json
import re
import shutil
import subprocess
import time
from functools import partial

from benchmarks.report import interleaved, table
from benchmarks.transfer import OURS, ROOT, SHARED, WORK, corpus, emptied, measure, timed
from compilecache.api import names
from hack.testbed import manifests, servers
from hack.testbed.cluster import SYSTEM
from hack.testbed.space import new_space
from hack.testbed.store import store_pod, with_built_in_store
from tests.helpers import kernels, write

ROUNDS, LOADERS = 21, 100
IN_ITS_OWN_ROOT = 'mkdir -p "$0" && mount --bind "$0" "$1" && shift && exec "$@"'  # A key includes the root's path.


def run(cluster):
    with with_built_in_store(cluster), new_space(cluster, "bench") as space:
        stores = [as_a_pod(space, f"loader-{number}") for number in range(LOADERS)]
        one_load(cluster, stores[0])
        crowd(cluster, stores)
    emptied(SHARED, ROOT)


def as_a_pod(space, name):
    """The store's address for a pod that is never scheduled."""
    spec = space.stand_in(pod={"nodeSelector": {"no": "node"}})
    pod = space.cluster.create("pods", space.name, manifests.pod(name, spec))
    [contact] = (v["value"] for v in pod["spec"]["initContainers"][0]["env"] if v["name"] == names.OPERATOR_VARIABLE)
    bound = {"audiences": [names.TOKEN_AUDIENCE], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}
    path = f"/api/v1/namespaces/{space.name}/serviceaccounts/default/token"
    token = space.cluster.request("POST", path, {"spec": bound})["status"]["token"]
    folder = servers.secret(WORK / "pods" / name, {"token": token, "operator": contact})
    return f"builtin://{space.name}/{manifests.NAME}?pod={folder}"


def one_load(cluster, store):
    """Both run in the cluster's network, and are timed in there."""

    def restore(store):
        emptied(ROOT)
        timed(["sync"])
        command = [*cluster.prefix, "/usr/bin/time", "-f", "%e", OURS, "load", "--store", store, "--dir", ROOT]
        seconds = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-1]
        assert measure(ROOT) == measure(source)
        return float(seconds)

    source = corpus(10_000, 500_000_000)
    emptied(SHARED, ROOT)
    timed(["cp", "-a", f"{source}/.", ROOT])
    for target in (SHARED, store):
        timed([*cluster.prefix, OURS, "save", "--store", target, "--dir", ROOT])
    ways = {"from a folder": partial(restore, SHARED), "from the built-in store": partial(restore, store)}
    found = interleaved(ROUNDS, ways)
    table(
        ["Load", "seconds", "of the first"], *((n, s, f"{s / found['from a folder']:.2f}x") for n, s in found.items())
    )


def crowd(cluster, stores):
    """Of a tree that is stored as large as the other, and that 100 loaders have room to unpack."""

    def metric(name):
        page = cluster.get("pods", SYSTEM, f"{server}:8080/proxy/metrics")
        return float(re.search(rf"^{re.escape(name)} (\S+)", page, re.M)[1])

    server, flags = store_pod(cluster)["metadata"]["name"], ["--dir", ROOT, "--key", "crowd", "--json"]
    emptied(ROOT, WORK / "crowd")
    write(ROOT, kernels("crowd", 40, 1_000_000))
    timed([*cluster.prefix, OURS, "save", "--store", stores[0], *flags])
    started, cpu = time.monotonic(), metric("process_cpu_seconds_total")
    loaders = []
    for number, store in enumerate(stores):
        apart = ["unshare", "--mount", "sh", "-c", IN_ITS_OWN_ROOT, WORK / f"crowd/{number}", ROOT]
        command = [*cluster.prefix, *apart, OURS, "load", "--store", store, *flags]
        loaders.append(subprocess.Popen(command, stdout=subprocess.PIPE))
    results = [json.loads(loader.communicate()[0]) for loader in loaders]
    seconds, cpu = time.monotonic() - started, metric("process_cpu_seconds_total") - cpu
    status = cluster.kubectl("exec", "-n", SYSTEM, server, "--", "cat", "/proc/1/status").stdout
    table(
        [f"{LOADERS} loaders of 40 MB at once", ""],
        ("loaded whole", sum((result["files"], result["reason"]) == (40, "") for result in results)),
        ("seconds for all", seconds),
        ("the server's peak MB", round(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6)),
        ("MB served for each of its CPU seconds", round(LOADERS * 40 / cpu)),
    )
    shutil.rmtree(WORK / "crowd")
