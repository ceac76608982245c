"""Has the operator make a CompileCache from the chart's defaults, which only it knows."""

import time

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster, ClusterError, NoSuchCacheError, why_not_injected
from compilecache.cli.cluster.helper.spec import sample_pods
from compilecache.cli.cluster.temporary_job import POLL_INTERVAL, TemporaryJob
from compilecache.injection.containers import config_of
from compilecache.support.objects import Object

NO_IMAGE = "never-pulled.invalid/compilecache:none"
_NAME = "compilecache-request"
_TIME_TO_APPEAR = 60.0


def request_for(cluster: Cluster, name: str, labels: dict[str, str], service_account: str | None) -> TemporaryJob:
    """Returns a Job whose pod asks for that CompileCache, and is never scheduled. Raises ClusterError."""
    cause = ""
    spec = {"schedulingGates": [{"name": f"{names.GROUP}/never"}], "serviceAccountName": service_account or "default"}
    for pod in sample_pods(NO_IMAGE, _NAME, labels, **spec).values():
        try:
            if config_of(admitted := cluster.dry_run(pod, {names.CACHE: name})):
                return TemporaryJob(cluster, _job(pod, name))
            cause = why_not_injected(admitted)
        except ClusterError as error:
            cause = str(error)
    raise NoSuchCacheError(f"cannot have it made from the chart's defaults: {cause}")


def _job(pod: Object, cache: str) -> Object:
    metadata = {"labels": pod["metadata"]["labels"], "annotations": {names.CACHE: cache}}
    return {
        "metadata": {"generateName": f"{_NAME}-"},
        "spec": {"template": {"metadata": metadata, "spec": pod["spec"]}},
    }


def once_served(cluster: Cluster, name: str) -> CompileCache:
    deadline = time.monotonic() + _TIME_TO_APPEAR
    while not ((cache := cluster.cache(name)) and cache.status.agent_image):
        if time.monotonic() > deadline:
            raise ClusterError("no operator has written its status")
        time.sleep(POLL_INTERVAL)
    return cache
