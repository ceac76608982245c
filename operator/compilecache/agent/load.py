"""Restores a key's files into a cache root."""

import os
import stat
from contextlib import suppress

from msgspec import Struct

from compilecache.agent import promote
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.root import Record, remove_tree
from compilecache.agent.unpack import Unpacker, folders_of, permissions
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cache.scan import Tree, scan
from compilecache.cache.units import Entry, ancestors
from compilecache.store import merge
from compilecache.store.backend import VanishedError
from compilecache.store.format import StoredUnit
from compilecache.store.reader import Layer
from compilecache.store.shelf import RELISTINGS, View
from compilecache.store.space import SpaceWatch
from compilecache.support import disk
from compilecache.support.quantities import counted, format_size
from compilecache.support.threads import Task

_BLOCK_SIZE = 4096
_MARKER_PATIENCE = 2.0


class _Staged(Struct):
    view: View
    units: list[StoredUnit]
    folder: bytes


def load(cache: Cache, *, replace: bool = False, any_uid: bool = False) -> Result:
    """Adds what the root lacks, or with `replace` swaps its contents. On a miss or an error it stays as it was.

    `any_uid` opens the restored files to all, for a private root whose user's uid is not known.
    """
    return cache.reported(lambda: _load(cache, replace, any_uid))


def _load(cache: Cache, replace: bool, any_uid: bool) -> Result:
    deadline = Deadline("load", cache.load_timeout)
    with cache.root.locked(deadline.remaining), promote.staging_area(cache.root) as scratch:
        local = Tree() if replace else scan(cache.root.path)
        staged = deadline.run(lambda: _stage(cache, local, scratch, any_uid, deadline))
        if staged.view.layers:
            (promote.replace if replace else promote.add_missing)(staged.folder, cache.root)
            _stamp_new_folders(cache, staged, local, any_uid)
            ledger = {} if replace else cache.root.read_ledger(cache.ledger_scope)
            for unit in staged.units:
                ledger[unit.name] = Record.of(unit, staged.view.generation)
            cache.root.write_ledger(cache.ledger_scope, ledger)
    if not cache.read_only:  # The files are in place, whatever becomes of this.
        Task(lambda: _leave_markers(cache, staged.view)).wait(min(deadline.remaining, _MARKER_PATIENCE))
    return _result(staged)


def _stage(cache: Cache, local: Tree, scratch: bytes, any_uid: bool, deadline: Deadline) -> _Staged:
    """Starts afresh whenever a layer fails midway, since another layer may hold other versions of its units."""
    failures: dict[str, CacheError] = {}
    folder = scratch + b"/tree"
    relistings = 0
    while True:
        view = cache.shelf.view(skip=failures)
        chosen = _restorable(merge.winners(view.layers), local)
        space = _checked_space(cache, list(chosen.values()))

        def before_frame(size: int, space: SpaceWatch = space) -> None:
            deadline.check()
            space.before_writing(size, size)

        deadline.check()
        os.mkdir(folder)
        failed = _unpack(Unpacker(folder, any_uid, before_frame), merge.by_layer(view.layers, chosen))
        if not failed:
            view.failures |= failures
            return _Staged(view, list(chosen.values()), folder)
        remove_tree(folder)
        name, error = failed
        if isinstance(error, VanishedError) and relistings < RELISTINGS:
            relistings += 1
        else:
            failures[name] = error


def _unpack(unpacker: Unpacker, plan: list[tuple[Layer, list[StoredUnit]]]) -> tuple[str, CacheError] | None:
    for layer, units in plan:
        try:
            unpacker.unpack(layer, units)
        except CacheError as error:
            if error.reason not in (Trouble.LAYER_DAMAGED, Trouble.STORE_UNAVAILABLE):
                raise
            return layer.name, error
    return None


def _restorable(stored: dict[bytes, StoredUnit], local: Tree) -> dict[bytes, StoredUnit]:
    """Leaves out units that have a local member, and those that need a folder where a file or link is."""
    present = {name for name, unit in local.units.items() if unit.files or name not in stored or not stored[name].files}
    chosen = {name: unit for name, unit in stored.items() if name not in present}
    groups = [unit.entries for unit in chosen.values()] + [unit.entries for unit in local.units.values()]
    leaves: set[bytes] = set()
    clashes: set[bytes] = set()
    for entries in groups:
        for entry in entries:
            if not stat.S_ISDIR(entry.mode):
                (clashes if entry.path in leaves else leaves).add(entry.path)
    clashes |= leaves & (folders_of(chosen.values()) | local.folders.keys())
    if not clashes:
        return chosen

    def touches_a_clash(unit: StoredUnit) -> bool:
        return not clashes.isdisjoint(ancestors(entry.path + b"/" for entry in unit.entries))

    return {name: unit for name, unit in chosen.items() if not touches_a_clash(unit)}


def _checked_space(cache: Cache, units: list[StoredUnit]) -> SpaceWatch:
    size, entries = sum(unit.size for unit in units), sum(len(unit.entries) for unit in units)
    cache.check_limits(size, entries)
    root = str(cache.root)
    space = SpaceWatch(root, lambda: disk.free_bytes(root), size, Trouble.DISK_FULL)
    if units:
        space.require(size + entries * _BLOCK_SIZE / 2)
    return space


def _stamp_new_folders(cache: Cache, staged: _Staged, local: Tree, any_uid: bool) -> None:
    """After the move, because moving things in changes a folder's time and its mode may forbid it."""
    known = merge.folders(staged.view.layers)
    known |= {e.path: e for unit in staged.units for e in unit.entries if stat.S_ISDIR(e.mode)}
    for path in sorted(folders_of(staged.units) - local.folders.keys(), reverse=True):
        folder = known.get(path) or Entry(path, stat.S_IFDIR | 0o755, 0)
        with suppress(OSError):
            os.utime(b"%s/%s" % (cache.root.path, path), ns=(folder.mtime, folder.mtime))
            os.chmod(b"%s/%s" % (cache.root.path, path), permissions(folder, any_uid))


def _leave_markers(cache: Cache, view: View) -> None:
    for name, error in view.failures.items():
        if error.reason == Trouble.LAYER_DAMAGED:
            cache.shelf.mark_suspect(name)
    if view.layers:
        cache.shelf.mark_used(view)


def _result(staged: _Staged) -> Result:
    failures = list(staged.view.failures.values())
    trouble = f"skipped {counted(len(failures), 'layer')}: {failures[0]}" if failures else ""
    reason = failures[0].reason if failures else ""
    if not staged.view.layers:
        if failures:
            return Result("error", message=trouble, reason=reason)
        return Result("miss", message="the store holds nothing under this key yet")
    files, size = sum(unit.files for unit in staged.units), sum(unit.size for unit in staged.units)
    message = f"restored {counted(files, 'file')} ({format_size(size)})" if files else "every file is here already"
    return Result("loaded", files=files, bytes=size, message="; ".join(filter(None, (message, trouble))), reason=reason)
