"""The backup command."""

import gc
from argparse import Namespace

from compilecache.api import names
from compilecache.cli import copies
from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.kube import resources
from compilecache.kube.kinds import AnyObject
from compilecache.store import identity, inventory
from compilecache.store.backups import CacheName
from compilecache.store.sync import Sync


def backup(options: Namespace) -> int:
    def copy(cache: CacheName) -> copies.Copied:
        with copies.store_in_the_cluster(cache, options, writes=False) as store:
            if not (identity.read(store) or inventory.list_keys(store)):  # Nothing has been saved yet.
                return copies.Copied()
            copied = copies.carry_out(Sync(store, target.store_of(cache), mirror=options.delete, follows_purges=True))
        target.set_from_defaults(cache, names.FROM_DEFAULTS in labels[cache])
        return copied

    gc.enable()  # A store may have any number of keys.
    cluster, target = Cluster(options.namespace, options.context), copies.open_backup(options.target, writes=True)
    found = cluster.find(resources.CACHES) if options.namespace else cluster.find_everywhere(resources.CACHES)
    described = (AnyObject.parse(cache).metadata for cache in found)
    if not (labels := {CacheName(each.namespace, each.name): each.labels for each in described}):
        raise ClusterError(f"there is no CompileCache in {options.namespace or 'any namespace that you may read'}")
    target.caches()  # A wrong address fails now, and not after every helper pod.
    outcomes = copies.copy_each(sorted(labels), copy)
    target.place.commit()
    return copies.finish_copies(options, outcomes)
