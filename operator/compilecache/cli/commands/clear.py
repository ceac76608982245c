"""The clear command."""

from argparse import Namespace

from compilecache.cli.output import finish
from compilecache.cli.stores import timed
from compilecache.engine.root import CacheRoot
from compilecache.engine.root.clear import clear as clear_root


def clear(options: Namespace) -> int:
    return finish(timed(clear_root(CacheRoot(options.dir), options.dry_run)), options.json)
