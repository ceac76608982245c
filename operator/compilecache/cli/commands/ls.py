"""The ls command."""

from argparse import Namespace

from compilecache.cli.stores import (
    described,
    existing_store,
    filter_of,
    finish_with_keys,
    in_the_cluster,
    keys_with_layers,
)
from compilecache.protocol.outcomes import Result


def ls(options: Namespace) -> int:
    if options.cache is not None:
        return in_the_cluster("ls", options)
    keys = keys_with_layers(existing_store(options.store), filter_of(options))
    return finish_with_keys(options, Result("listed", message=described(keys)), keys)
