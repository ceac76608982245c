"""The one way in which a command runs a pod: in a Job that lasts as long as this process wants it.

We keep moving its deadline. If we are killed, the cluster itself ends its pods and then deletes it.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from compilecache.api import names
from compilecache.api.resource import cache_name
from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.output import say
from compilecache.injection.copies import name_of
from compilecache.kube import resources
from compilecache.kube.kinds import PodObject
from compilecache.kube.resources import Resource
from compilecache.support.objects import Object, cloned, dig, made

POLL_INTERVAL = 0.5
_RENEWALS = 6  # How often we move the deadline within the time that one move grants.
_TIME_TO_READ_LOGS, _TIME_TO_GO = 30, 300


class TemporaryJob:
    def __init__(self, cluster: Cluster, job: Object, outlives_us_by: float = 120) -> None:
        self._cluster = cluster
        self._margin = math.ceil(outlives_us_by)
        self._run = os.urandom(8).hex()
        self._job: Object = cloned(job) | {"apiVersion": "batch/v1", "kind": "Job"}
        made(self._job, "metadata", "labels")[names.RUN] = self._run
        has_pods = job["spec"].get("parallelism") != 0
        self._job["spec"] |= {
            "backoffLimit": 0,
            "activeDeadlineSeconds": self._margin,
            "ttlSecondsAfterFinished": max(self._margin, _TIME_TO_READ_LOGS) if has_pods else 0,
        }
        self._is_over = threading.Event()
        self.name = self.uid = ""

    def __enter__(self) -> "TemporaryJob":
        started = time.monotonic()
        try:
            metadata = self._cluster.create(resources.JOBS, self._job)["metadata"]
        except BaseException:
            with suppress(ClusterError):
                self.delete()  # It may have been created all the same.
            raise
        self.name, self.uid = metadata["name"], metadata["uid"]
        threading.Thread(target=self._renew, args=(started,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.delete(wait=_TIME_TO_GO)
        except ClusterError as failure:
            say(f"Job {self.name} is left, and will end by itself: {failure}")

    def create_its_own(self, resource: Resource, body: Object) -> Object:
        """Creates an object that goes when this Job does."""
        return self._cluster.create(resource, body | {"metadata": body["metadata"] | self._ownership()})

    def adopt(self, resource: Resource, name: str) -> None:
        self._cluster.patch(resource, name, {"metadata": self._ownership()})

    def _ownership(self) -> Object:
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.uid}
        return {"ownerReferences": [owner | {"blockOwnerDeletion": True}]}

    def pods(self) -> list[PodObject]:
        pods = self._cluster.pods(f"batch.kubernetes.io/controller-uid={self.uid}")
        return sorted(pods, key=lambda pod: pod.metadata.name)

    def obstacle(self, pod: PodObject | None) -> str:
        return self._cluster.latest_warning(pod.metadata.uid if pod else self.uid)

    def delete(self, wait: float = 0) -> None:
        """Deletes the Job by its label, which no Job of the user's can have. It waits that long for its pods to go."""
        self._is_over.set()
        own = f"{names.RUN}={self._run}"
        for job in self._cluster.find(resources.JOBS, own):
            self._cluster.delete(resources.JOBS, name_of(job))
        if wait:
            _await_the_end(lambda: self._cluster.find(resources.JOBS, own), wait)

    def _renew(self, started: float) -> None:
        while not self._is_over.wait(self._margin / _RENEWALS):
            deadline = int(time.monotonic() - started) + self._margin
            try:
                self._cluster.patch(resources.JOBS, self.name, {"spec": {"activeDeadlineSeconds": deadline}})
            except ClusterError as error:
                if not self._is_over.is_set():
                    say(f"cannot extend the deadline of Job {self.name}: {error}")


def _await_the_end(look: Callable[[], object], wait: float) -> None:
    deadline = time.monotonic() + wait
    while look():
        if time.monotonic() > deadline:
            raise ClusterError(f"its pods have not gone after {wait:g}s")
        time.sleep(POLL_INTERVAL)


def temporary_owner(cluster: Cluster, pod_spec: Object, outlives_us_by: float) -> TemporaryJob:
    """Returns a Job that runs no pod, and only owns other objects. Policies judge its template all the same."""
    spec = {"parallelism": 0, "template": {"spec": pod_spec | {"restartPolicy": "Never"}}}
    return TemporaryJob(cluster, {"metadata": {"generateName": "compilecache-owner-"}, "spec": spec}, outlives_us_by)


class TemporaryWorkload:
    """One that another controller runs. It goes with its owner."""

    def __init__(
        self, cluster: Cluster, owner: TemporaryJob, resource: Resource, body: Object, name_label: str
    ) -> None:
        self._cluster, self._resource, self._name = cluster, resource, name_of(body)
        self._labels = f"{name_label}={self._name}"
        self._uid = owner.create_its_own(resource, body)["metadata"]["uid"]

    def __enter__(self) -> "TemporaryWorkload":
        return self

    def __exit__(self, *_: object) -> None:
        """Its owner would not wait for it while the garbage collector has yet to learn of its kind."""
        try:
            self.delete()
            _await_the_end(lambda: self._cluster.get(self._resource, self._name), _TIME_TO_GO)
        except ClusterError as failure:
            say(f"{self._name} is left, and will go with its owner: {failure}")

    def pods(self) -> list[PodObject]:
        """Returns those that ask for a cache."""
        pods = (pod for pod in self._cluster.pods(self._labels) if cache_name(pod.metadata.annotations))
        return sorted(pods, key=lambda pod: pod.metadata.name)

    def obstacle(self, pod: PodObject | None) -> str:
        warning = self._cluster.latest_warning(pod.metadata.uid if pod else self._uid)
        if warning or pod or dig(self._cluster.get(self._resource, self._name), "spec", "suspend"):  # As in a queue.
            return warning
        return "its controller has made none"

    def delete(self) -> None:
        self._cluster.delete(self._resource, self._name)
