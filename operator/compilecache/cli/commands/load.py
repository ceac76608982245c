"""The load command."""

from argparse import Namespace

from compilecache.cli.named_cache import named_cache
from compilecache.cli.output import finish
from compilecache.cli.progress import progress_bar
from compilecache.engine import load as engine
from compilecache.keys.key import PENDING


def load(options: Namespace) -> int:
    with progress_bar() as progress:
        cache = named_cache(options, progress, to_save=False)
        # We see no program here, and so take the variant that was used last.
        cache = cache.with_key(cache.key.with_observed({"*": PENDING}))
        result = (engine.preview if options.dry_run else engine.load)(cache, replace=options.replace)
    return finish(result, options.json)
