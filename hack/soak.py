"""Churns pods under several CompileCaches while faults arrive at random: python -m hack.soak [MINUTES [SEED]]"""

import http.client
import os
import random
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from compilecache.support.objects import seconds
from hack.testbed import local, manifests, servers
from hack.testbed.cluster import SYSTEM, CommandError, eventually, run
from hack.testbed.space import PROGRAMS, is_injected, is_ready, load_result, new_space

SMALL = local.FOLDER / "run/small-volume"
MAX_SIZES = {"roomy": 1_000_000, "small": 400_000, "bucket": 1_000_000}
KEY_SIZE = 2 * 12 * 20_000  # Two models' worth, which is what inheritance carries.
TIME_TO_START = 120
OPERATOR_MB, SIDECAR_MB = 400, 100
PASSING = (CommandError, OSError, LookupError, http.client.HTTPException)  # The API server is down, or the pod gone.


class Soak:
    def __init__(self, space, server, seed):
        self.space, self.cluster, self.dice = space, space.cluster, random.Random(seed)
        self.testimony = self.cluster.volumes / f"{space.name}-testimony"
        self.testimony.mkdir()
        self.testimony.chmod(0o777)
        self.small = Path(f"/proc/{(local.FOLDER / 'run/pid').read_text().strip()}/root{SMALL}")  # A private mount.
        self.folders = [self.cluster.volumes / f"{space.name}-roomy/roomy", self.small / "small"]
        self.peaks, self.starts = Counter(), {}
        key = run("openssl", "genpkey", "-algorithm", "ed25519").stdout
        bucket = {"url": f"s3://{servers.BUCKET}", "endpoint": server.endpoint, "secretName": "s3"}
        specs = {
            "roomy": {"storage": {"claimName": "roomy"}, "liveSharing": True},
            "small": {"storage": {"claimName": "small"}},
            "bucket": {"storage": {"bucket": bucket}, "signing": {"secretName": "signer"}, "liveSharing": True},
        }
        space.apply(space.claim("roomy"), space.claim("small", folder=SMALL))
        space.apply(manifests.secret("s3", servers.WRITER), manifests.secret("signer", {"key.pem": key}))
        for name, spec in specs.items():
            space.apply(manifests.compile_cache(name, retention={"maxSize": str(MAX_SIZES[name])}, **spec))
            self.roll_out(name)

    def roll_out(self, name=None):
        name = name or self.dice.choice(list(MAX_SIZES))
        container = {
            "command": ["python", "-c", (PROGRAMS / "witness.py").read_text()],
            "volumeMounts": [{"name": "testimony", "mountPath": "/testimony"}],
        }
        volumes = [{"name": "testimony", "hostPath": {"path": str(self.testimony)}}]
        pod = self.space.stand_in(
            container, {"volumes": volumes, "securityContext": {"runAsUser": 1000}}, MODEL=f"m{self.dice.randrange(12)}"
        )
        self.space.apply(manifests.workload("Deployment", name, pod, name, replicas=self.dice.randint(1, 3)))

    def some_pod(self):
        return self.dice.choice(self.space.pods(self.dice.choice(list(MAX_SIZES))))["metadata"]["name"]

    def delete_a_pod(self):
        self.cluster.delete("pods", self.space.name, self.some_pod())

    def force_a_delete(self):
        self.cluster.delete("pods", self.space.name, self.some_pod(), "?gracePeriodSeconds=0")

    def kill_a_saver(self):
        self.in_a_sidecar("kill -9 $(cat /proc/1/task/1/children)")

    def kill_an_operator(self):
        """Always the younger, so that a leak has time to show in the other."""
        replica = max(self.cluster.items("pods", SYSTEM), key=lambda pod: pod["metadata"]["creationTimestamp"])
        self.cluster.delete("pods", SYSTEM, replica["metadata"]["name"], "?gracePeriodSeconds=0")

    def fill_or_free_the_volume(self):
        if (filler := self.small / "filler").exists():
            return filler.unlink()
        with suppress(OSError):
            filler.write_bytes(bytes(2 << 20))
        return None

    def damage_a_layer(self):
        with open(self.dice.choice(sorted(self.dice.choice(self.folders).glob("keys/*/*.layer"))), "r+b") as layer:
            layer.seek(self.dice.randrange(os.fstat(layer.fileno()).st_size))
            layer.write(b"?") if self.dice.random() < 0.7 else layer.truncate()

    def restart_the_api_server(self):
        run(local.SCRIPT, "crash-api-server")

    def in_a_sidecar(self, script):
        return self.space.kubectl("exec", self.some_pod(), "-c", "compile-cache-save", "--", "sh", "-c", script).stdout

    def disturb(self):
        weights = {self.roll_out: 12, self.delete_a_pod: 10, self.force_a_delete: 6, self.kill_a_saver: 8}
        weights |= {self.damage_a_layer: 8, self.fill_or_free_the_volume: 4, self.kill_an_operator: 2}
        weights |= {self.restart_the_api_server: 0.7}
        [fault] = self.dice.choices(list(weights), weights.values())
        fault()
        return fault.__name__

    def inspect(self):
        for pod in (pod for name in MAX_SIZES for pod in self.space.pods(name)):
            name, agents = pod["metadata"]["name"], pod["status"].get("initContainerStatuses", [])
            assert not any(agent["restartCount"] for agent in agents), f"a container of ours restarted in {name}"
            if is_ready(pod):
                self.starts[name] = outcome(pod)
            elif name not in self.starts:
                assert time.time() - seconds(pod["metadata"]["creationTimestamp"]) < TIME_TO_START, pod["status"]
        for name, limit in MAX_SIZES.items():
            self.note(f"kB in store {name}", self.space.status(name)["store"]["bytes"], limit + 3 * KEY_SIZE, 1000)
        for folder in self.folders:
            self.note(f"files in store {folder.name}", sum(path.is_file() for path in folder.rglob("*")), 200)

    def weigh(self):
        self.note(
            "MB of a sidecar",
            peak(self.in_a_sidecar("cat /proc/$(tr -d ' ' </proc/1/task/1/children)/status")),
            SIDECAR_MB,
        )
        for replica in self.cluster.items("pods", SYSTEM):
            status = self.cluster.kubectl(
                "exec", "-n", SYSTEM, replica["metadata"]["name"], "--", "cat", "/proc/1/status"
            )
            self.note("MB of an operator", peak(status.stdout), OPERATOR_MB)

    def note(self, what, amount, limit, unit=1):
        self.peaks[what] = max(self.peaks[what], round(amount / unit))
        assert amount <= limit, (what, amount)

    def settle(self):
        (self.small / "filler").unlink(missing_ok=True)
        eventually(lambda: self.cluster.await_operator() or True)
        eventually(self.status_is_true, 120, 2)
        for _ in range(2):  # The first pods find any damage and mend it, and the second find none.
            self.cluster.delete("pods", self.space.name)
            time.sleep(45)
        eventually(self.status_is_true, 120, 2)
        for name in MAX_SIZES:
            for kind, status in (("Ready", "True"), ("Degraded", "False")):
                self.space.await_condition(kind, status, cache=name)
        assert not [
            e
            for e in self.cluster.items("events", self.space.name)
            if "webhook" in e["message"] and e["reason"] == "FailedCreate"
        ]

    def status_is_true(self):
        for name in MAX_SIZES:
            pods = self.cluster.items("pods", self.space.name, f"app={name}")
            assert all(map(is_ready, pods))
            counts = Counter(outcome(pod).partition(" ")[0] for pod in pods)
            fields = {"warm": "loaded", "cold": "miss", "loadFailed": "error", "notInjected": "uninjected"}
            said = self.space.status(name)["pods"]
            assert {field: said[field] for field in fields} == {field: counts[kind] for field, kind in fields.items()}
        return True


def outcome(pod):
    return "{status} {reason}".format(**load_result(pod)).strip() if is_injected(pod) else "uninjected"


def peak(status):
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1.024e-3


def main(minutes=30, seed=None):
    seed = int(seed or random.randrange(1 << 32))
    print(f"Seed {seed}. It fixes the order of the faults, but not their timing.", flush=True)
    with local.local_cluster() as cluster, servers.seaweedfs(cluster.prefix, local.HUB_ADDRESS) as server:
        cluster.install()
        with new_space(cluster, "soak") as space:
            soak, faults, end = Soak(space, server, seed), Counter(), time.monotonic() + 60 * float(minutes)
            while time.monotonic() < end:
                time.sleep(5)
                with suppress(*PASSING):
                    faults[soak.disturb()] += 1
                with suppress(*PASSING, TypeError):
                    soak.inspect()
                    if faults.total() % 6 == 0:
                        soak.weigh()
            verdicts = Counter(line.split()[1] for line in Path(soak.testimony, "log").read_text().splitlines())
            for title, counts in {
                "Faults": faults,
                "Starts": Counter(soak.starts.values()),
                "Files": verdicts,
                "Peaks": soak.peaks,
            }.items():
                print(f"{title}: {', '.join(f'{count} {what}' for what, count in counts.most_common())}", flush=True)
            assert verdicts.keys() == {"right"}
            assert len(+soak.peaks) == 7, "something was never measured"
            soak.settle()
            print("Status converged, and every CompileCache is Ready and not Degraded.")


if __name__ == "__main__":
    main(*sys.argv[1:])
