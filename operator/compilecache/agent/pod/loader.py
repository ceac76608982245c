"""The init container."""

import gc
import os
from contextlib import suppress

from compilecache.agent import seed
from compilecache.agent.cache import Cache, failure
from compilecache.agent.load import load
from compilecache.agent.pod import container
from compilecache.api.agent import PodConfig
from compilecache.api.names import SEED_FOLDER
from compilecache.api.outcomes import Result
from compilecache.support.quantities import counted

_COLD = Result("miss", message="started cold on purpose, because the pods before it failed on the restored cache")


def load_unless_skipped(config: PodConfig, cache: Cache) -> Result:
    return cache.reported(lambda: _COLD) if config.skips_load else load(cache)


def _seeded(config: PodConfig, cache: Cache) -> str:
    if not config.seeds:
        return ""
    try:
        notes = [f"seeded {counted(seed.link_seeds(cache), 'file')} from the image"]
    except (OSError, MemoryError) as error:
        notes = [f"could not seed: {failure(error).message}"]
    missing = [source for source, target in config.seeds if not _has_entries(f"{cache.root}/{SEED_FOLDER}/{target}")]
    return "; ".join(notes + [f"{source} is missing, unreadable or too large" for source in missing[:3]])


def _has_entries(folder: str) -> bool:
    with suppress(OSError):
        return bool(os.listdir(folder))
    return False


def main() -> None:
    gc.disable()
    config, cache = container.set_up(until_the_end=False)
    result = load_unless_skipped(config, cache).with_note(_seeded(config, cache))
    container.write_load_result(result)
    container.write_termination_message(result)
    container.log("load", result)
    for folder in config.folders:
        with suppress(OSError):
            os.mkdir(f"{cache.root}/{folder}")
            os.chmod(f"{cache.root}/{folder}", 0o777)
