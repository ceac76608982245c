"""The restore command."""

import gc
import time
from argparse import Namespace

from compilecache.api import names
from compilecache.cli import copies
from compilecache.cli.cluster.access import Cluster, ClusterError, why_not_injected
from compilecache.cli.cluster.helper.spec import sample_pods
from compilecache.cli.cluster.temporary_job import POLL_INTERVAL, TemporaryJob
from compilecache.cli.progress import progress_bar
from compilecache.cli.stores import rebuild_catalog
from compilecache.injection.containers import config_of
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backups import CacheName, Copied
from compilecache.support.objects import Object

_NAME, _NO_IMAGE = "compilecache-restore", "never-pulled.invalid/compilecache:none"
_TIME_TO_APPEAR = 60.0


def restore(options: Namespace) -> int:
    def copy(cache: CacheName) -> Copied:
        cluster = Cluster(cache.namespace, options.context)
        if cluster.cache(cache.name):
            _await_status(cluster, cache.name)
        elif source.is_from_defaults(cache):
            _make_from_defaults(cluster, cache.name)
        else:
            raise ClusterError("there is no such CompileCache; apply its manifest, and restore again")
        with copies.store_in_the_cluster(cache, options, writes=True) as store, progress_bar() as progress:
            copied = source.restore(cache, store, progress)
            rebuild_catalog(store)
        return copied

    gc.enable()  # A store may have any number of keys.
    source = copies.open_backup(options.source, writes=False)
    if not (caches := [cache for cache in source.caches() if options.namespace in (None, cache.namespace)]):
        wanted = f" of the namespace {options.namespace}" if options.namespace else ""
        raise CacheError(ErrorReason.STORE_UNAVAILABLE, f"{source.place.location} holds no backup{wanted}")
    Cluster(None, options.context)  # A wrong context fails once, and not for every CompileCache.
    return copies.finish_copies(options, copies.copy_each(caches, copy))


def _make_from_defaults(cluster: Cluster, name: str) -> None:
    """Has the operator make it, by a pod that asks for it and is never scheduled."""
    pod = _admitted(cluster, name)
    template = {"metadata": {"annotations": {names.CACHE: name}}, "spec": pod["spec"]}
    with TemporaryJob(cluster, {"metadata": {"generateName": f"{_NAME}-"}, "spec": {"template": template}}):
        _await_status(cluster, name)


def _admitted(cluster: Cluster, name: str) -> Object:
    cause = ""
    for pod in sample_pods(_NO_IMAGE, _NAME, {}, schedulingGates=[{"name": f"{names.GROUP}/never"}]).values():
        try:
            if config_of(admitted := cluster.dry_run(pod, {names.CACHE: name})):
                return pod
            cause = why_not_injected(admitted)
        except ClusterError as error:
            cause = str(error)
    raise ClusterError(f"cannot have it made from the chart's defaults: {cause}")


def _await_status(cluster: Cluster, name: str) -> None:
    deadline = time.monotonic() + _TIME_TO_APPEAR
    while not ((cache := cluster.cache(name)) and cache.status.agent_image):
        if time.monotonic() > deadline:
            raise ClusterError("no operator has written its status")
        time.sleep(POLL_INTERVAL)
