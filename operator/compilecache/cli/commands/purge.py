"""The purge command."""

from argparse import Namespace

from compilecache.cli.stores import (
    described,
    existing_store,
    filter_of,
    finish_with_keys,
    in_the_cluster,
    rebuild_catalog,
    require_a_match,
)
from compilecache.protocol.outcomes import Result
from compilecache.store import inventory


def purge(options: Namespace) -> int:
    if options.cache is not None:
        return in_the_cluster("purge", options)
    backend = existing_store(options.store)
    keys = [listing for listing in inventory.list_keys(backend, filter_of(options)) if listing.is_in_use]
    require_a_match(backend, keys, filter_of(options))
    if not options.dry_run:
        for listing in keys:
            inventory.purge(backend, listing)
        rebuild_catalog(backend)
    message = f"{'would delete' if options.dry_run else 'deleted'} {described(keys)}"
    return finish_with_keys(options, Result("skipped" if options.dry_run else "purged", message=message), keys)
