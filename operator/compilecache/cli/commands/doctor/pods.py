"""Helper pods that run agent/probe.py."""

import os
import time
from contextlib import suppress

from msgspec import Struct

from compilecache.api import names
from compilecache.api.status import Problem, Reason
from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.cluster.helper.spec import helper_container, helper_pod
from compilecache.cli.cluster.temporary_job import POLL_INTERVAL, TemporaryJob
from compilecache.injection.containers import agents_of
from compilecache.injection.summary import NO_IMAGE, fault_of
from compilecache.kube import resources
from compilecache.kube.kinds import ContainerStatus, PodObject
from compilecache.protocol.outcomes import Result
from compilecache.support.objects import Object
from compilecache.support.text import decoded

_STORE, _REPORT = "store", "report"
_PROBE = "compilecache.agent.probe"
_TIME_TO_GO = 30.0
_FAULT_LASTS = 20.0  # The kubelet has tried again by then.
NOT_STARTED = "NotStarted"


class ProbeResult(Struct, frozen=True):
    node: str
    problem: Problem | None = None  # Why the agent did not run to its end.
    store: Result | None = None
    report: Result | None = None
    has_no_step_run: bool = False  # True only if that is certain.


class ProbePods:
    def __init__(self, cluster: Cluster, bare: Object, injected: Object, timeout: float) -> None:
        self._cluster = cluster
        self._bare, self._injected = bare, injected
        self._timeout = timeout
        self.name = f"doctor-{os.urandom(4).hex()}"  # Of this run's store, and of the cache that its pods' label names.
        self._jobs: list[TemporaryJob] = []
        self._uids: set[str] = set()  # Of their pods.

    def run(self, step: str, placement: Object, waits_for_a_node: bool = True) -> ProbeResult:
        """Runs one pod, and deletes it, so that a quota needs room for only one.

        The step "none" leaves the store alone.
        """
        template = self._pod(step, placement)
        manifest = {"metadata": {"generateName": f"compilecache-{self.name}-"}, "spec": {"template": template}}
        job = TemporaryJob(self._cluster, manifest)
        try:
            with job:
                self._jobs.append(job)
                return self._outcome(job, waits_for_a_node)
        except ClusterError as error:
            return ProbeResult("", Problem(NOT_STARTED, str(error)), has_no_step_run=not job.uid)

    def remove(self) -> None:
        """Deletes our Jobs, and their Events if we may. Raises ClusterError if a pod is left."""
        for job in self._jobs:
            job.delete(wait=_TIME_TO_GO)
        with suppress(ClusterError):
            for uid in self._uids.union(job.uid for job in self._jobs):
                for event in self._cluster.events(f"involvedObject.uid={uid}"):
                    self._cluster.delete(resources.EVENTS, event.metadata.name)

    def _pod(self, step: str, placement: Object) -> Object:
        loader, sidecar = agents_of(self._injected)
        # The store is used from an init container, to which a service mesh may give no network.
        store = helper_container(loader, _STORE, _PROBE, step, self.name)
        report = helper_container(sidecar, _REPORT, _PROBE, "report", self.name)
        for container in (store, report) if step == "none" else ():
            container["volumeMounts"] = [m for m in container["volumeMounts"] if m["mountPath"] != names.STORE_MOUNT]
        pod = helper_pod(self._bare, self._injected, self.name, store, report)
        return {"metadata": pod["metadata"], "spec": pod["spec"] | placement | {"terminationGracePeriodSeconds": 1}}

    def _outcome(self, job: TemporaryJob, waits_for_a_node: bool) -> ProbeResult:
        started = last_ok_at = time.monotonic()
        while True:
            found, now = next(iter(job.pods()), None), time.monotonic()
            pod = found or PodObject()
            self._uids |= {pod.metadata.uid} - {""}
            statuses = [pod.status.container(_STORE), pod.status.container(_REPORT)]
            store, report = map(_result, statuses)
            problem = next(filter(None, map(_problem, statuses)), None) if found else _refusal(job)
            last_ok_at = last_ok_at if problem else now
            timeout = self._timeout if waits_for_a_node or pod.spec.node_name else _FAULT_LASTS
            has_failed = pod.status.phase == "Failed"
            if report or has_failed or now - last_ok_at > _FAULT_LASTS or now - started > timeout:
                if not (problem or report):
                    cause = job.obstacle(found) or pod.status.phase or "it was not created"
                    problem = Problem(NOT_STARTED, f"its pod did not finish in {self._timeout:g}s: {cause}")
                has_no_step_run = not (store or _may_be_midway(statuses[0]))
                return ProbeResult(pod.spec.node_name, problem, store, report, has_no_step_run)
            time.sleep(POLL_INTERVAL)


def _refusal(job: TemporaryJob) -> Problem | None:
    return Problem(NOT_STARTED, cause) if (cause := job.obstacle(None)) else None


def _result(status: ContainerStatus) -> Result | None:
    ended = status.state.terminated
    return decoded(ended.message, Result) if ended and not ended.exit_code else None


def _may_be_midway(status: ContainerStatus) -> bool:
    """Whether the probe may have done part of its work.

    It ends with 0 or by a signal, so any other end means it never began.
    """
    ended = status.state.terminated
    return bool(status.state.running or (ended and 128 < ended.exit_code < 160))


def _problem(status: ContainerStatus) -> Problem | None:
    if not (fault := fault_of(status)):
        return None
    details = status.state.terminated or status.state.waiting
    last_line = details.message.strip().splitlines()[-1:] if details else []
    reason = Reason.AGENT_IMAGE_UNAVAILABLE if fault.reason in NO_IMAGE else Reason.AGENT_FAILING
    return Problem(reason, ": ".join([fault.reason, *last_line]))
