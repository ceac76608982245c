"""The init container."""

import gc
import os
from contextlib import suppress

from compilecache.agent.load import load
from compilecache.agent.pod import container


def main() -> None:
    gc.disable()
    config, cache = container.set_up()
    result = load(cache, any_uid=config.any_uid)
    container.leave(result)
    container.log("load", result)
    for folder in config.folders:
        with suppress(OSError):
            os.mkdir(f"{cache.root}/{folder}")
            os.chmod(f"{cache.root}/{folder}", 0o777)
