"""A Job that lasts as long as this process wants it.

We keep moving its deadline. If we are killed, the cluster itself ends its pods and then deletes it.
"""

import math
import os
import threading
import time
from contextlib import suppress
from types import TracebackType

from compilecache.api import names
from compilecache.cli.cluster.kubectl import Kubectl, KubectlError
from compilecache.cli.output import say
from compilecache.kube.kinds import PodObject
from compilecache.support.objects import Object, cloned, made

_RENEWALS = 6  # How often we move the deadline within the time that one move grants.
_TIME_TO_READ_LOGS = 30


class TemporaryJob:
    def __init__(self, kubectl: Kubectl, job: Object, outlives_us_by: float) -> None:
        self._kubectl = kubectl
        self._margin = math.ceil(outlives_us_by)
        self._run = os.urandom(8).hex()
        self._job: Object = cloned(job) | {"apiVersion": "batch/v1", "kind": "Job"}
        made(self._job, "metadata", "labels")[names.RUN] = self._run
        self._job["spec"] |= {
            "backoffLimit": 0,
            "activeDeadlineSeconds": self._margin,
            "ttlSecondsAfterFinished": max(self._margin, _TIME_TO_READ_LOGS),
        }
        self._is_over = threading.Event()
        self.name = self.uid = ""

    def __enter__(self) -> "TemporaryJob":
        started = time.monotonic()
        try:
            metadata = self._kubectl.create(self._job)["metadata"]
        except BaseException:
            with suppress(KubectlError):
                self.delete()  # It may have been created all the same.
            raise
        self.name, self.uid = metadata["name"], metadata["uid"]
        threading.Thread(target=self._renew, args=(started,), daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            self.delete("--wait", "--timeout=5m")
        except KubectlError as failure:
            say(f"Job {self.name} is left, and will end by itself: {failure}")

    def pods(self) -> list[PodObject]:
        pods = self._kubectl.pods(f"batch.kubernetes.io/controller-uid={self.uid}")
        return sorted(pods, key=lambda pod: pod.metadata.name)

    def obstacle(self, pod: PodObject | None) -> str:
        return self._kubectl.latest_warning(pod.metadata.uid if pod else self.uid)

    def delete(self, *waiting: str) -> None:
        """Deletes the Job by its label, which no Job of the user's can have."""
        self._is_over.set()
        self._kubectl.delete(
            "jobs", f"--selector={names.RUN}={self._run}", "--cascade=foreground", *waiting or ["--wait=false"]
        )

    def _renew(self, started: float) -> None:
        while not self._is_over.wait(self._margin / _RENEWALS):
            deadline = int(time.monotonic() - started) + self._margin
            try:
                self._kubectl.patch(f"job/{self.name}", {"spec": {"activeDeadlineSeconds": deadline}})
            except KubectlError as error:
                if not self._is_over.is_set():
                    say(f"cannot extend the deadline of Job {self.name}: {error}")
