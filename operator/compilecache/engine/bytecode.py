"""Keeps out of the cache the bytecode that Python checks only by a time and a size. See cache/bytecode_stubs.py."""

import os
from contextlib import suppress

from compilecache.engine.cache import Cache
from compilecache.engine.root import is_unchanged
from compilecache.frameworks.declarations import BYTECODE
from compilecache.frameworks.whole import CHECKED_BY_HASH
from compilecache.support.disk import open_models_file

_FOLDER = f"{BYTECODE.name}/".encode()


def replace_unchecked(cache: Cache) -> None:
    """Replaces each new .pyc file that is not checked by hash with a stub.

    Its module had no stub. This stub is saved, so the next pod's Python writes a file that can be kept.
    """
    root = cache.root
    if not os.path.isdir(b"%s/%s" % (root.path, _FOLDER)):
        return
    ledger, real_root = cache.read_ledger(), os.path.realpath(root.path) + b"/"
    for name, unit in root.scan().units.items():
        is_bytecode = name.startswith(_FOLDER) and name.endswith(b".pyc") and unit.size
        if is_bytecode and not is_unchanged(unit, ledger):
            with suppress(OSError):
                if os.path.realpath(path := real_root + name) == path:
                    _replace_if_unchecked(path, unit.entries[0].mtime)


def _replace_if_unchecked(path: bytes, mtime: int) -> None:
    with open_models_file(path) as file:
        magic, flags = file.read(4), file.read(4)
    if flags != CHECKED_BY_HASH:
        with open(path + b".new", "xb") as stub:
            stub.write(magic + CHECKED_BY_HASH + bytes(9))  # One byte more than the stubs that are not saved.
        os.utime(stub.name, ns=(mtime, mtime))  # A new time would restart the wait for quiet.
        os.replace(stub.name, path)
