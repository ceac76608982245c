"""The save command."""

from argparse import Namespace

from compilecache.cli.named_cache import named_cache
from compilecache.cli.output import finish
from compilecache.cli.progress import progress_bar
from compilecache.engine import save as engine


def save(options: Namespace) -> int:
    with progress_bar() as progress:
        cache = named_cache(options, progress, to_save=True)
        engine.run_upkeep(cache, result := engine.save(cache))
    return finish(result, options.json)
