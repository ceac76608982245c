"""Watches the fleet, and judges each pod's start."""

import re
import time
from collections import Counter

from compilecache.support.objects import seconds
from hack.soak import timelines
from hack.soak.fleet import MAX_SIZES, RANKS
from hack.testbed.cluster import SYSTEM, eventually
from hack.testbed.space import is_injected, is_ready, load_result

KEY_SIZE = 2 * 12 * 20_000  # Two models' worth, which is what inheritance carries.
TIME_TO_START = 120
MOST_WAITING = 6
OPERATOR_MB, SIDECAR_MB = 400, 100


class Inspector:
    def __init__(self, fleet):
        self.fleet, self.cluster, self.space = fleet, fleet.cluster, fleet.space
        self.starts = {}  # By name: each pod whose model has begun to run, as it was then.
        self.waiting = set()  # The pods that had not, at the last look.
        self.blocked, self.peaks = set(), Counter()
        self._explained = set()

    def inspect(self):
        self.groups()
        self.explain_the_wrong()
        self.waiting = set()
        for pod in (pod for name in (*self.fleet.caches, RANKS) for pod in self.space.pods(name)):
            name, agents = pod["metadata"]["name"], pod["status"].get("initContainerStatuses", [])
            assert not any(agent["restartCount"] for agent in agents), f"a container of ours restarted in {name}"
            if any(map(has_run, pod["status"].get("containerStatuses", []))):
                self.starts.setdefault(name, pod)
            elif name not in self.starts:
                self.waiting.add(name)
                if time.time() - created(pod) > TIME_TO_START:
                    self.blocked.add(name)
        for name, limit in MAX_SIZES.items():
            self.note(f"kB in store {name}", self.space.status(name)["store"]["bytes"], limit + 3 * KEY_SIZE, 1000)
        for folder in self.fleet.folders:
            self.note(f"files in store {folder.name}", sum(path.is_file() for path in folder.rglob("*")), 200)

    def await_room(self):
        """Faults that outran the machine would replace most pods before they start, and make slow ones look blocked."""
        while len(self.waiting - self.blocked) > MOST_WAITING:
            time.sleep(2)
            self.inspect()

    def weigh(self):
        sidecar = self.fleet.in_a_sidecar("cat /proc/$(tr -d ' ' </proc/1/task/1/children)/status")
        self.note("MB of a sidecar", peak(sidecar), SIDECAR_MB)
        for replica in self.cluster.replicas():
            status = self.cluster.kubectl(
                "exec", "-n", SYSTEM, replica["metadata"]["name"], "--", "cat", "/proc/1/status"
            )
            self.note("MB of an operator", peak(status.stdout), OPERATOR_MB)

    def note(self, what, amount, limit, unit=1):
        self.peaks[what] = max(self.peaks[what], round(amount / unit))
        assert amount <= limit, (what, amount)

    def testimony(self):
        """How many results and files were right and wrong, and the pods that saw a wrong one."""
        lines = [line.split() for line in (self.fleet.testimony / "log").read_text().splitlines()]
        return Counter(f"{verdict} {what}s" for _, what, verdict in lines), {
            pod for pod, _, verdict in lines if verdict != "right"
        }

    def explain_the_wrong(self):
        """At once, since their logs go with them."""
        for name in self.testimony()[1] - self._explained:
            self._explained.add(name)
            print(f"{name} was wrong:", *timelines.of_a_wrong_pod(self.fleet, name), sep="\n  ", flush=True)

    def groups(self):
        """How many attempts of jobs had hits, built, or disagreed. The latter are explained while their pods exist."""
        counts = Counter()
        for attempt in self.fleet.testimony.glob("groups/*"):
            found = {word.read_text() for word in attempt.glob("*/word")}
            counts.update(["disagreed"] if len(found) > 1 else found)
            if len(found) > 1 and attempt.name not in self._explained:
                self._explained.add(attempt.name)
                lines = timelines.of_a_job(self.fleet, attempt.name.partition("-")[0])
                print(f"{attempt.name} disagreed:", *lines, sep="\n  ", flush=True)
        return counts

    def needlessly_cold(self, wipes):
        """Those whose key another pod had saved, in a store that has lost nothing since. By how they started."""

        def had_a_cache(pod):
            cache, began = pod["metadata"]["labels"]["app"], created(pod)
            savers = (saver for saver, heard in saves if heard < began and workload(saver) == workload(pod))
            lost = [(start, end) for name, start, end in wipes if name == cache]
            is_kept = (
                all(end < created(saver) or start > began + TIME_TO_START for start, end in lost) for saver in savers
            )
            return cache not in MAX_SIZES and any(is_kept)

        events = (event for event in self.space.events("Saved") if event["related"]["name"] in self.starts)
        saves = [(self.starts[event["related"]["name"]], seconds(event["lastTimestamp"])) for event in events]
        saves = [(saver, heard) for saver, heard in saves if saver["metadata"]["labels"]["app"] != RANKS]
        servers = (pod for pod in self.starts.values() if pod["metadata"]["labels"]["app"] != RANKS)
        outcomes = self.outcomes()
        cold = [pod for pod in servers if had_a_cache(pod) and not outcomes[name_of(pod)].startswith("loaded")]
        for pod in (pod for pod in cold if outcomes[name_of(pod)] == "miss"):
            print(f"{name_of(pod)} missed:", *timelines.of_a_miss(self.space, pod, wipes), sep="\n  ", flush=True)
        return Counter(outcomes[name_of(pod)] for pod in cold)

    def outcomes(self):
        """How each pod started. Where files waited for the operator, an Event has the last word."""
        found = {name: outcome(pod) for name, pod in self.starts.items()}
        for reason in ("Miss", "Unconfirmed"):
            for name in (event["related"]["name"] for event in self.space.events(reason)):
                if found.get(name) in ("loaded", "miss"):
                    found[name] = reason.lower()
        return found

    def settle(self):
        (self.fleet.small / "filler").unlink(missing_ok=True)
        self.space.kubectl("delete", "jobs", "--all")
        self.fleet.move_the_tag()
        eventually(lambda: self.cluster.await_operator() or True)
        for _ in range(2):  # The first pods find any damage and mend it, and the second find none.
            self.cluster.delete("pods", self.space.name)
            time.sleep(45)
        eventually(self.status_is_true, 120, 2)
        for name in self.fleet.caches:
            for kind, status in (("Ready", "True"), ("Degraded", "False")):
                self.space.await_condition(kind, status, cache=name)
        refusals = (
            event for event in self.cluster.items("events", self.space.name) if event["reason"] == "FailedCreate"
        )
        assert not [event for event in refusals if "webhook" in event["message"]]

    def status_is_true(self):
        fields = {"warm": "loaded", "cold": "miss", "loadFailed": "error", "notInjected": "uninjected"}
        for name in self.fleet.caches:
            pods = self.cluster.items("pods", self.space.name, f"app={name}")
            assert all(map(is_ready, pods))
            counts = Counter(self.space.outcome(pod)["status"] if is_injected(pod) else "uninjected" for pod in pods)
            said = self.space.status(name)["pods"]
            assert all(said[field] == counts[kind] for field, kind in fields.items()), (name, said, counts)
        return True


def has_run(status):
    return status["started"] or status["restartCount"] or "terminated" in status["state"]


def name_of(pod):
    return pod["metadata"]["name"]


def created(pod):
    return seconds(pod["metadata"]["creationTimestamp"])


def workload(pod):
    """Equal for pods with one spec and one image, and so one key."""
    labels, [model] = pod["metadata"]["labels"], pod["status"]["containerStatuses"]
    return labels["app"], labels["pod-template-hash"], model["imageID"]


def outcome(pod):
    if not is_injected(pod):
        return f"uninjected {pod['metadata']['labels'].get('compilecache.dev/not-injected', 'WebhookMissed')}"
    result = load_result(pod)
    return f"{result['status']} {'on purpose' if 'on purpose' in result['message'] else result['reason']}".strip()


def peak(status):
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1.024e-3
