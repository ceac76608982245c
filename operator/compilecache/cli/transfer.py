"""load and save."""

import os
from argparse import Namespace

from compilecache.agent.cache import Cache
from compilecache.agent.root import CacheRoot
from compilecache.cache.key import key_here
from compilecache.cli.options import UsageError
from compilecache.cli.output import finish
from compilecache.cli.progress import progress_bar
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.layer.signing import Keyring
from compilecache.store.retention import Retention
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
    root, given, keyring = CacheRoot(options.dir), vars(options), keyring_of(options)
    if not is_url(options.store) and nested(options.store, options.dir):
        raise UsageError("--store and --dir must not lie inside one another")
    limits = {"size_cap": options.size_cap, "load_timeout": options.timeout, "save_timeout": options.timeout}
    return Cache(
        open_store(options.store, options.timeout),
        root,
        key_here({"name": options.key}, str(root)),
        keyring,
        read_only=bool(options.read_only or keyring.only_reads),
        inherit=not given.get("no_inherit"),
        inherit_graphs=bool(given.get("inherit_graphs")),
        exclude=tuple(given.get("exclude") or ()),
        retention=Retention(given.get("max_size"), given.get("max_age")),
        progress=progress,
        **{name: value for name, value in limits.items() if value is not None},
    )


def keyring_of(options: Namespace) -> Keyring:
    return Keyring(getattr(options, "signing_key", None) or "", tuple(k for keys in options.trusted_key for k in keys))


def nested(*paths: str) -> bool:
    """By their names alone: the store may hang, and no deadline runs yet."""
    outer, inner = sorted(os.path.join(os.path.abspath(path), "") for path in paths)
    return inner.startswith(outer)
