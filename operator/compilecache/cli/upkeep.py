"""prune."""

import os
import time
from argparse import Namespace

from compilecache.agent.cache import failure
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cli.output import finish
from compilecache.store import upkeep
from compilecache.store.folder import FolderBackend
from compilecache.store.retention import Retention
from compilecache.support.quantities import counted, format_size


def prune(options: Namespace) -> int:
    started, backend = time.monotonic(), FolderBackend(options.store)
    try:
        if not os.path.isdir(backend.location):
            raise CacheError(Trouble.STORE_UNAVAILABLE, f"{backend.location} is not a folder")
        before = upkeep.survey(backend)
        upkeep.prune(backend, Retention(options.max_size, options.max_age))
        after = upkeep.survey(backend)
    except CacheError as error:
        return finish(failure(error), options.json)
    freed = max(0, before.bytes - after.bytes)
    message = f"freed {format_size(freed)}; {format_size(after.bytes)} remain under {counted(after.keys, 'key')}"
    seconds = round(time.monotonic() - started, 3)
    return finish(Result("pruned", bytes=freed, seconds=seconds, message=message), options.json)
