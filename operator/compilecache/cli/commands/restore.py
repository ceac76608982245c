"""The restore command."""

import gc
from argparse import Namespace

from compilecache.cli import copies
from compilecache.cli.cluster.access import Cluster, NoSuchCacheError
from compilecache.cli.cluster.from_defaults import once_served, request_for
from compilecache.cli.progress import progress_bar
from compilecache.cli.stores import rebuild_catalog
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backups import CacheName, Copied


def restore(options: Namespace) -> int:
    def copy(cache: CacheName) -> Copied:
        cluster = Cluster(cache.namespace, options.context)
        if cluster.cache(cache.name):
            once_served(cluster, cache.name)
        elif source.is_from_defaults(cache):
            with request_for(cluster, cache.name, dict(options.label), options.service_account):
                once_served(cluster, cache.name)
        else:
            raise NoSuchCacheError("there is no such CompileCache; apply its manifest, and restore again")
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
