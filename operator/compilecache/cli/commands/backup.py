"""The backup command."""

import gc
from argparse import Namespace

from compilecache.api import names
from compilecache.cli import copies
from compilecache.cli.cluster.access import Cluster, ClusterError, NoSuchCacheError
from compilecache.cli.progress import progress_bar
from compilecache.kube import resources
from compilecache.kube.kinds import AnyObject
from compilecache.store.backups import CacheName, Copied


def backup(options: Namespace) -> int:
    def copy(cache: CacheName) -> Copied:
        with copies.store_in_the_cluster(cache, options, writes=False) as store, progress_bar() as progress:
            copied = target.add(cache, store, options.delete, progress)
        target.set_from_defaults(cache, names.FROM_DEFAULTS in labels[cache])
        return copied

    gc.enable()  # A store may have any number of keys.
    cluster, target = Cluster(options.namespace, options.context), copies.open_backup(options.target, writes=True)
    found = cluster.find(resources.CACHES) if options.namespace else cluster.find_everywhere(resources.CACHES)
    described = (AnyObject.parse(cache).metadata for cache in found)
    if not (labels := {CacheName(each.namespace, each.name): each.labels for each in described}):
        raise NoSuchCacheError(f"there is no CompileCache in {options.namespace or 'any namespace that you may read'}")
    earlier = target.caches()
    outcomes = copies.copy_each(sorted(labels), copy)
    for cache in earlier if options.delete else ():
        if cache not in labels and options.namespace in (None, cache.namespace) and _is_gone(cache, options.context):
            target.remove(cache)
    target.place.commit()
    return copies.finish_copies(options, outcomes)


def _is_gone(cache: CacheName, context: str | None) -> bool:
    try:
        return not Cluster(cache.namespace, context).cache(cache.name)
    except ClusterError:  # Such as one that this user may not see.
        return False
