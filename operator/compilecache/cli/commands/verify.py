"""The verify command."""

from argparse import Namespace

from compilecache.cli.progress import progress_bar
from compilecache.cli.stores import (
    described,
    existing_store,
    filter_of,
    finish_with_faults,
    in_the_cluster,
    keyring_of,
    keys_with_layers,
    require_a_match,
    size_of,
)
from compilecache.protocol.outcomes import Result
from compilecache.store import inventory
from compilecache.support.quantities import counted


def verify(options: Namespace) -> int:
    if options.cache is not None:
        return in_the_cluster("verify", options)
    backend = existing_store(options.store)
    keys = keys_with_layers(backend, filter_of(options))
    require_a_match(backend, keys, filter_of(options))
    with progress_bar() as progress:
        faults = list(inventory.faults(backend, keyring_of(options), keys, progress))
    layers = counted(sum(len(listing.layers) for listing in keys), "layer")
    return finish_with_faults(
        options, Result("verified", bytes=size_of(keys), message=f"read {layers} in {described(keys)}"), faults
    )
