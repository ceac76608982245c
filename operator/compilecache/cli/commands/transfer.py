"""The load and save commands."""

import re
from argparse import Namespace

from msgspec import structs

from compilecache.cli.output import finish, say
from compilecache.cli.progress import progress_bar
from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.options import Settings, keyring
from compilecache.keys.key import PENDING, factor_label, key_here
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.layer.signing import Keyring
from compilecache.support.progress import Progress, no_progress

_OF_THE_MACHINE = ("path", "architecture", "cpu", "accelerator", "driver")


def load(options: Namespace) -> int:
    from compilecache.engine.load import load, preview

    with progress_bar() as progress:
        cache = _by_id(cache_of(options, progress), options.key, to_save=False)
        # We see no program here, and so take the variant that was used last.
        cache = cache.with_key(cache.key.with_observed({"*": PENDING}))
        result = (preview if options.dry_run else load)(cache, replace=options.replace)
    return finish(result, options.json)


def save(options: Namespace) -> int:
    from compilecache.engine.save import run_upkeep, save

    with progress_bar() as progress:
        cache = _by_id(cache_of(options, progress), options.key, to_save=True)
        run_upkeep(cache, result := save(cache))
    return finish(result, options.json)


def cache_of(options: Namespace, progress: Progress = no_progress) -> Cache:
    return structs.replace(Settings.from_values(vars(options)).cache(), progress=progress)


def _by_id(cache: Cache, name: str, to_save: bool) -> Cache:
    """Returns the cache of the stored key whose id is `name`. If there is none, `name` is a name like any other."""
    if not re.fullmatch("[0-9a-f]{16}", name):
        return cache
    from compilecache.store.stored_keys import stored_key

    deadline = Deadline("listing", cache.load_timeout, cache.clock)
    if not (key := deadline.run(lambda: stored_key(cache.backend, Keyring(), name))):
        return cache
    if key.in_group:
        raise CacheError(ErrorReason.LOCAL_ERROR, f"key {name} is a job's, whose ranks each have their own files")
    here = key_here({}, str(cache.root)).factors
    differing = sorted(factor for factor in _OF_THE_MACHINE if key.factors.get(factor) != here.get(factor))
    mismatch = f"key {name} was made with another {' and '.join(map(factor_label, differing))}"
    if differing and to_save:
        raise CacheError(ErrorReason.LOCAL_ERROR, f"{mismatch}, so these files may not work for its users")
    if differing:
        say(f"{mismatch}, so its files may not work here")
    return structs.replace(cache, key=key, former_key=None)


def keyring_of(options: Namespace) -> Keyring:
    return keyring(getattr(options, "signing_key", None), options.trusted_key)
