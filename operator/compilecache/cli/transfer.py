"""load and save."""

from argparse import Namespace

from msgspec import structs

from compilecache.agent.cache import Cache
from compilecache.agent.settings import Settings, keyring
from compilecache.cli.output import finish
from compilecache.cli.progress import progress_bar
from compilecache.store.layer.signing import Keyring
from compilecache.support.progress import Progress, unseen


def load(options: Namespace) -> int:
    from compilecache.agent.load import load, preview

    with progress_bar() as progress:
        result = (preview if options.dry_run else load)(cache_of(options, progress), replace=options.replace)
    return finish(result, options.json)


def save(options: Namespace) -> int:
    from compilecache.agent.save import save, tidy

    with progress_bar() as progress:
        cache = cache_of(options, progress)
        tidy(cache, result := save(cache))
    return finish(result, options.json)


def cache_of(options: Namespace, progress: Progress = unseen) -> Cache:
    return structs.replace(Settings.from_values(vars(options)).cache(), progress=progress)


def keyring_of(options: Namespace) -> Keyring:
    return keyring(getattr(options, "signing_key", None), options.trusted_key)
