"""The init container."""

import gc
import os
from contextlib import suppress

from compilecache.agent.cache import Cache
from compilecache.agent.load import load
from compilecache.agent.pod import container
from compilecache.api.agent import PodConfig
from compilecache.api.outcomes import Result

_COLD = Result("miss", message="started cold on purpose, because the pods before it failed on the restored cache")


def load_unless_skipped(config: PodConfig, cache: Cache) -> Result:
    return cache.reported(lambda: _COLD) if config.skips_load else load(cache)


def main() -> None:
    gc.disable()
    config, cache = container.set_up(until_the_end=False)
    result = load_unless_skipped(config, cache)
    container.pass_on(result)
    container.leave(result)
    container.log("load", result)
    for folder in config.folders:
        with suppress(OSError):
            os.mkdir(f"{cache.root}/{folder}")
            os.chmod(f"{cache.root}/{folder}", 0o777)
