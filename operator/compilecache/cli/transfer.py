"""load, save and run."""

import gc
import os
import signal
from argparse import Namespace

from compilecache.agent.cache import Cache
from compilecache.agent.root import CacheRoot
from compilecache.cache.key import key_here
from compilecache.cli.output import describe, finish, say
from compilecache.store.folder import FolderBackend
from compilecache.store.retention import Retention


def load(options: Namespace) -> int:
    from compilecache.agent.load import load

    return finish(load(_cache(options), replace=options.replace), options.json)


def save(options: Namespace) -> int:
    from compilecache.agent.save import save, tidy

    cache = _cache(options)
    result = save(cache)
    tidy(cache, result)
    return finish(result, options.json)


def run(options: Namespace) -> int:
    from compilecache.agent.run import run

    gc.enable()  # This one may live for weeks.
    try:
        status = run(_cache(options), options.command, lambda result: say(describe(result)), say)
    except OSError as error:
        say(f"cannot run {options.command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    if status < 0:  # End as the command did, so that whoever waits for us sees its signal.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def _cache(options: Namespace) -> Cache:
    root, given = CacheRoot(options.dir), vars(options)
    limits = {"size_cap": options.size_cap, "load_timeout": options.timeout, "save_timeout": options.timeout}
    return Cache(
        FolderBackend(options.store),
        root,
        key_here({"name": options.key}, str(root)),
        read_only=options.read_only,
        inherit=not given.get("no_inherit"),
        exclude=tuple(given.get("exclude") or ()),
        retention=Retention(given.get("max_size"), given.get("max_age")),
        **{name: value for name, value in limits.items() if value is not None},
    )
