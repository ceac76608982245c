"""A burst of 2,000 pods for 100 CompileCaches, on the real API server. The pods are never scheduled."""

import json
import re
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from benchmarks.report import interleaved, table
from hack.testbed import manifests
from hack.testbed.cluster import SYSTEM, eventually
from hack.testbed.space import is_injected, new_space

CACHES, PODS, BURST, CLIENTS = 100, 2000, 500, 25
MISS = json.dumps({"status": "miss", "key": "0" * 16})

EMPTY_WEBHOOK = """
import asyncio, base64, sys, kopf
from compilecache.kube.authority import new_authority, new_server
authority = new_authority()
own = new_server(authority, sys.argv[1])
open("/tmp/crt", "wb").write(own.certificate), open("/tmp/key", "wb").write(own.key)
kopf.on.login()(kopf.login_with_service_account)
@kopf.on.mutate("", "v1", "pods", id="empty")
async def empty(**_): pass
settings = kopf.OperatorSettings()
settings.scanning.disabled, settings.posting.enabled = True, False
settings.admission.server = kopf.WebhookServer(addr="0.0.0.0", port=8443, certfile="/tmp/crt", pkeyfile="/tmp/key")
print(base64.b64encode(authority.certificate).decode(), "serving", sep="\\n", flush=True)
kopf.run(settings=settings, standalone=True, clusterwide=True)
"""


def run(cluster):
    with new_space(cluster, "bench") as space:
        space.apply(space.claim(), *(manifests.compile_cache(f"c{n}") for n in range(CACHES)))
        space.await_condition("Ready", "True", cache=f"c{CACHES - 1}")
        burst = created(space, range(BURST))
        rest = created(space, range(BURST, PODS))
        settled, gap = settle(space)
        ours, empty = latency(space)
        table(
            ["", "measured"],
            (f"pods missed in a burst of {BURST} from {CLIENTS} clients", burst.count(False)),
            (f"pods missed among the other {PODS - BURST:,}", rest.count(False)),
            ("seconds from the last pod's load result to a settled status", settled),
            ("most status writes to one CompileCache a second, over any four in a row", gap),
            ("peak MB of a replica", max(map(peak_memory(cluster), cluster.items("pods", SYSTEM)))),
            ("creating a pod through our webhook, ms", ours[0]),
            ("creating a pod through an empty kopf webhook, ms", empty[0]),
            ("ratio", ours[0] / empty[0]),
            ("the webhook call alone, ours, mean ms", ours[1]),
            ("the webhook call alone, empty, mean ms", empty[1]),
            ("ratio", ours[1] / empty[1]),
        )
        cluster.delete("pods", space.name)


def pod(space, number, cache=True, **labels):
    container = {"command": ["vllm", "serve", "model", "--tensor-parallel-size", "2", "--max-model-len", "8192"]}
    spec = space.stand_in(container, {"schedulerName": "none"}, **{f"SETTING_{n}": n for n in range(10)})
    return manifests.pod(f"p{number}", spec, cache and f"c{number % CACHES}", **labels)


def created(space, numbers):
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(
            clients.map(lambda n: is_injected(space.cluster.create("pods", space.name, pod(space, n))), numbers)
        )


def settle(space):
    """Plays the kubelet's part: every pod gets a load result."""
    cluster, ended = space.cluster, {"state": {"terminated": {"exitCode": 0, "message": MISS}}}

    def finish_loading(number):
        ended["state"]["terminated"]["finishedAt"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        status = {"initContainerStatuses": [{"name": "compile-cache-load", "image": "agent"} | ended]}
        cluster.patch("pods", space.name, f"p{number}/status", {"status": status})

    def watch():
        for line in watcher.stdout:
            name, cold = line.split()
            writes[name].append(time.monotonic())
            counts[name] = int(cold)
            if counts.total() == PODS:
                return time.monotonic()
        return None

    writes, counts = defaultdict(list), Counter()
    flags = (
        "get",
        "cc",
        "--watch-only",
        "--request-timeout=300s",
        "-o=jsonpath={.metadata.name} {.status.pods.cold}{'\\n'}",
    )
    command = [*cluster.prefix, "sh", "-c", '"$@" & read -r _; kill $!', "-", "kubectl", "-n", space.name, *flags]
    with (
        ThreadPoolExecutor(1 + 4) as threads,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher,
    ):
        watching = threads.submit(watch)
        time.sleep(2)
        list(threads.map(finish_loading, range(PODS)))
        last = time.monotonic()
        settled = watching.result(300) - last
    return settled, max(3 / (times[n + 3] - times[n]) for times in writes.values() for n in range(len(times) - 3))


def latency(space):
    """For each webhook: the median of whole dry-run creations, and the API server's own mean for the call."""
    cluster = space.cluster
    command = ["python", "-c", EMPTY_WEBHOOK, f"empty.{space.name}.svc"]
    ports = [{"port": 443, "targetPort": 8443}]
    space.apply(manifests.core("Service", "empty", {"selector": {"app": "empty"}, "ports": ports}))
    _, [authority] = space.start("empty", space.stand_in({"image": cluster.operator_image, "command": command}), None)
    webhook = {
        "name": "empty.example.com",
        "clientConfig": {
            "service": {"namespace": space.name, "name": "empty", "path": "/empty"},
            "caBundle": authority,
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"peer": space.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    cluster.create("mutatingwebhookconfigurations", "", {"metadata": {"name": space.name}, "webhooks": [webhook]})

    def creation(body):
        started = time.perf_counter()
        cluster.create("pods", space.name, body, "?dryRun=All")
        return (time.perf_counter() - started) * 1000

    def spent(name):
        pattern = rf'apiserver_admission_webhook_admission_duration_seconds_sum{{name="{name}".*}} (\S+)'
        return sum(map(float, re.findall(pattern, cluster.request("GET", "/metrics")))) * 1000

    bodies = {"pods.compilecache.dev": pod(space, PODS), webhook["name"]: pod(space, PODS, None, peer=space.name)}
    try:
        eventually(lambda: creation(bodies[webhook["name"]]) and spent(webhook["name"]))
        eventually(lambda: len(space.events("Miss")) == PODS, 300, 5)
        before, rounds = {name: spent(name) for name in bodies}, 500
        found = interleaved(rounds, {name: lambda body=body: creation(body) for name, body in bodies.items()})
        return [(found[name], (spent(name) - before[name]) / rounds) for name in bodies]
    finally:
        cluster.delete("mutatingwebhookconfigurations", name=space.name)


def peak_memory(cluster):
    def of(replica):
        status = cluster.kubectl(
            "exec", "-n", SYSTEM, replica["metadata"]["name"], "--", "cat", "/proc/1/status"
        ).stdout
        return round(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1.024e-3)

    return of
