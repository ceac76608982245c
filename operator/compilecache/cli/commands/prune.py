"""The prune command."""

import time
from argparse import Namespace

from msgspec import structs

from compilecache.cli.stores import described, existing_store, finish_with_keys, keyring_of, keys_with_layers, size_of
from compilecache.protocol.outcomes import Result
from compilecache.protocol.settings import Retention
from compilecache.store import upkeep
from compilecache.store.upkeep import retention
from compilecache.support.quantities import format_size


def prune(options: Namespace) -> int:
    backend, limits = existing_store(options.store), Retention(options.max_size, options.max_age)
    before = keys_with_layers(backend)
    if options.dry_run:  # Reading the store's clock would be a write.
        to_delete = set(retention.items_to_delete([item for key in before for item in key.items], time.time(), limits))
        after = [structs.replace(key, items=kept) for key in before if (kept := list(set(key.items) - to_delete))]
        after = [key for key in after if key.layers]
    else:
        upkeep.prune(backend, keyring_of(options), limits)
        after = keys_with_layers(backend)
    freed, left = max(0, size_of(before) - size_of(after)), {listing.key for listing in after}
    message = f"{'would free' if options.dry_run else 'freed'} {format_size(freed)}, leaving {described(after)}"
    result = Result("skipped" if options.dry_run else "pruned", bytes=freed, message=message)
    return finish_with_keys(options, result, [listing for listing in before if listing.key not in left])
