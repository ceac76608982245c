"""The cache that `load` and `save` work on. Their --key is a name, or the id of a stored key."""

import re
from argparse import Namespace

from msgspec import structs

from compilecache.cli.output import say
from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.options import cache_from
from compilecache.keys.key import factor_label, key_here
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.layer.signing import Keyring
from compilecache.support.progress import Progress

_OF_THE_MACHINE = ("path", "architecture", "cpu", "accelerator", "driver")


def named_cache(options: Namespace, progress: Progress, to_save: bool) -> Cache:
    cache, name = structs.replace(cache_from(vars(options)), progress=progress), options.key
    if not re.fullmatch("[0-9a-f]{16}", name):
        return cache
    from compilecache.store.stored_keys import stored_key

    deadline = Deadline("listing", cache.settings.load_timeout, cache.clock)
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
