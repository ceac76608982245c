"""Makes our cache root the one that the model has mounted. starts.py says why a restarted model has another."""

import math
import os
from contextlib import suppress
from glob import glob

from msgspec import structs

from compilecache.agent.observing import starts, waiting
from compilecache.agent.observing.starts import Start
from compilecache.api.names import NEXT_ROOT, ONE_ROOT, OTHER_USER, START_MARK, START_MOUNT, STATE_FOLDER
from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot, moves, remove_path, remove_tree
from compilecache.keys.reuse import Difference, refusal
from compilecache.support.disk import exchange
from compilecache.support.permissions import ignore_umasks_below, may_override_permissions


def close_earlier_starts(root: CacheRoot) -> int:
    """Returns how many there were. There are some only if init containers run again."""
    starts.make_folder(path := str(root))
    _finish(root)
    starts.make_way(path, math.inf)
    remove_tree(os.fsencode(starts.beside(path, START_MARK)))  # No container came of this one.
    for name in glob(f"{NEXT_ROOT}.*", root_dir=os.path.dirname(path)):
        remove_tree(os.fsencode(starts.beside(path, name)), keep_top=True)
    return len(starts.marks(path))


def expect_another_user(root: CacheRoot, *, is_a_restart: bool) -> None:
    """An agent without privileges cannot delete such a model's folders, and each restart would leave a copy of them.

    So from the first restart on, the model's umask does not count in its root. Until then, nothing changes for it.
    """
    if not may_override_permissions():
        starts.make_folder(starts.beside(str(root), OTHER_USER))
    if is_a_restart:
        _ignore_the_models_umask(root)


def _ignore_the_models_umask(root: CacheRoot) -> None:
    if starts.has_another_user(str(root)):
        for folder, _, _ in os.walk(root.path):
            ignore_umasks_below(folder)


def link_the_first_start(root: CacheRoot, *, shares_one_root: bool) -> None:
    """Lets the model mount our root itself, once all in it holds. Until then, it would get an empty one."""
    upcoming = starts.beside(path := str(root), NEXT_ROOT)
    remove_tree(os.fsencode(os.path.join(path, START_MOUNT)))
    remove_tree(os.fsencode(upcoming))
    if not os.path.islink(upcoming):
        os.symlink(os.path.basename(path), upcoming)
    if shares_one_root:
        starts.make_folder(starts.beside(path, ONE_ROOT))


def is_due(root: CacheRoot, start: Start) -> bool:
    """Whether the model of this start has a root that is not ours yet, or that still lacks our files."""
    folder = starts.folder_of(str(root), start.ctime)
    return not os.path.islink(folder) and os.path.exists(os.path.join(folder, START_MOUNT))


def is_under_way(root: CacheRoot) -> bool:
    """Whether our root has become the model's, and our state has yet to follow."""
    return os.path.islink(root.state)


def hand_over(cache: Cache, start: Start, *, is_late: bool = False) -> bool:
    """Takes the model's root for ours, and moves our files into it. Hide those that no longer hold before this.

    Returns whether every file could be moved.
    """
    root, folder = cache.root, starts.folder_of(str(cache.root), start.ctime)
    was_cut_short = _finish(root)
    if not is_due(root, start):
        return not was_cut_short
    with root.locked(cache.settings.save_timeout):
        _ignore_the_models_umask(root)  # Our folders move on into the new root.
        with suppress(FileExistsError):  # Other threads find our state through this, until it has followed.
            os.symlink(f"../{os.path.basename(folder)}/{STATE_FOLDER}", f"{folder}/{STATE_FOLDER}")
        exchange(str(root), folder)
        try:
            return _move_in(cache, os.fsencode(folder), is_late)
        finally:
            _finish(root)


def _move_in(cache: Cache, former_root: bytes, is_late: bool) -> bool:
    units, local = waiting.hidden(cache, former_root).root.scan_with_seeds().units, cache.root.scan()
    is_late = is_late or waiting.is_too_late(cache.root, units.values(), local)
    policy = structs.replace(cache.policy, is_compiling=is_late)
    for unit in units.values():
        if (unit.files and local.has_begun(unit.name)) or refusal(unit, unit.rule, Difference(), policy):
            moves.remove_unit(unit, former_root)
    return moves.add_what_may_move(former_root, cache.root)


def _finish(root: CacheRoot) -> bool:
    """Empties the former root and fetches our state from it, if a handover is under way. Returns whether one was."""
    if not is_under_way(root):
        return False
    former_root = os.path.dirname(state := os.path.realpath(root.state))
    for path in {os.path.join(former_root, name) for name in os.listdir(former_root)} - {state}:
        remove_path(path)
    exchange(os.fsdecode(root.state), os.fsdecode(state))
    return True
