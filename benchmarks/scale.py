"""The operator with 20,000 injected pods and 2,000 that it missed, on the real API server. No pod is scheduled."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.admission import CACHES, MISS, peak_memory, pod
from benchmarks.report import table
from compilecache.support.objects import seconds, timestamp
from hack.testbed import manifests
from hack.testbed.cluster import SYSTEM, eventually
from hack.testbed.space import is_injected, is_ready, new_space

INJECTED, MISSED, IDLE_SECONDS = 20_000, 2_000, 120


def run(cluster):
    with new_space(cluster, "bench") as space:
        space.apply(space.claim(), *(manifests.compile_cache(f"c{n}") for n in range(CACHES)))
        space.await_condition("Ready", "True", cache=f"c{CACHES - 1}")
        templates = [cluster.create("pods", space.name, pod(space, n), "?dryRun=All") for n in range(CACHES)]
        with cluster.installed_with(replicas=0):
            populate(space, templates)
        started = {replica["metadata"]["name"]: started_at(replica) for replica in cluster.items("pods", SYSTEM)}
        ready = max(ready_at(replica) - started_at(replica) for replica in cluster.items("pods", SYSTEM))
        assert is_injected(cluster.create("pods", space.name, pod(space, -1), "?dryRun=All"))
        eventually(lambda: counted(space) == (INJECTED, MISSED), 600, 1)
        counted_after = time.time() - min(started.values())
        eventually(lambda: len(space.events("WebhookMissed")) == MISSED, 600, 10)
        idle = requests_per_second(cluster)
        memory = max(map(peak_memory(cluster), cluster.items("pods", SYSTEM)))
        takeover = seconds_without_a_leader(space)
        eventually(lambda: all(map(is_ready, cluster.items("pods", SYSTEM))))
        table(
            ["", "measured"],
            ("seconds from a replica's start until it is Ready and answers admissions", ready),
            ("seconds from the first start until every pod is counted", counted_after),
            ("the operator's requests a second on an idle cluster", idle),
            ("seconds from killing the leader until status moves", takeover),
            ("peak MB of a replica", max(memory, *map(peak_memory(cluster), cluster.items("pods", SYSTEM)))),
        )


def populate(space, templates):
    """With the operator down. Injected pods are copies of what it answered before, with a running model's status."""
    cluster, long_ago = space.cluster, timestamp(time.time() - 86400)
    loader = {"terminated": {"exitCode": 0, "message": MISS, "finishedAt": long_ago}}
    status = {
        "initContainerStatuses": [{"name": "compile-cache-load", "image": "agent", "state": loader}],
        "containerStatuses": [{"name": "model", "image": "model", "state": {"running": {"startedAt": long_ago}}}],
    }

    def create(number):
        if number >= INJECTED:
            return cluster.create("pods", space.name, pod(space, number))
        template = templates[number % CACHES]
        metadata = {name: template["metadata"][name] for name in ("labels", "annotations")} | {"name": f"p{number}"}
        cluster.create("pods", space.name, {"metadata": metadata, "spec": template["spec"]})
        return cluster.patch("pods", space.name, f"p{number}/status", {"status": status})

    with ThreadPoolExecutor(8) as clients:
        assert sum(map(is_injected, clients.map(create, range(INJECTED + MISSED)))) == INJECTED


def counted(space):
    counts = [cache["status"]["pods"] for cache in space.cluster.items("compilecaches", space.name)]
    return sum(pods["cold"] for pods in counts), sum(pods["notInjected"] for pods in counts)


def started_at(replica):
    return seconds(replica["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])


def ready_at(replica):
    return next(seconds(c["lastTransitionTime"]) for c in replica["status"]["conditions"] if c["type"] == "Ready")


def requests_per_second(cluster):
    """By the API server's own count for service accounts outside kube-system. Only the operator has one here."""

    def so_far():
        pattern = r'apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts".*} (\S+)'
        return float(re.search(pattern, cluster.request("GET", "/metrics"))[1]), time.monotonic()

    before, start = so_far()
    time.sleep(IDLE_SECONDS)
    after, end = so_far()
    return (after - before) / (end - start)


def seconds_without_a_leader(space):
    cluster = space.cluster
    holder = cluster.get("leases", SYSTEM, "compilecache")["spec"]["holderIdentity"]
    leader, killed_at = cluster.get("pods", SYSTEM, holder.partition("_")[0]), time.monotonic()
    cluster.crash(leader)
    cluster.delete("pods", space.name, "p0")
    eventually(lambda: space.status("c0")["pods"]["cold"] == INJECTED // CACHES - 1)
    return time.monotonic() - killed_at
