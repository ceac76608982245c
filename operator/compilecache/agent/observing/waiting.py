"""Files that wait, hidden in the root's state folder, until it is known whether they hold for the model.

That folder is a cache root of its own, so the loader fills it with an ordinary load.
"""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import Struct, structs

from compilecache.agent.observing.activity import Activity
from compilecache.engine.cache import Cache
from compilecache.engine.root import SEEDED, CacheRoot, is_unchanged, moves, remove_tree
from compilecache.engine.root.clear import in_inductors_defaults, remove_caches
from compilecache.frameworks.scan import LocalUnit, Tree
from compilecache.frameworks.units import Totals, Unit, ancestors, totals
from compilecache.keys.reuse import Difference, Policy, refusal
from compilecache.support.disk import modified_at
from compilecache.support.permissions import may_override_permissions


class Release(Struct, frozen=True):
    is_whole: bool = True  # Every file that waited is in place.
    is_late: bool = False  # The model had begun to compile what waited.


def hidden(cache: Cache, place: bytes = b"") -> Cache:
    return structs.replace(cache, root=CacheRoot(os.fsdecode(place or cache.root.waiting), cache.root.extras))


def show_what_need_not_wait(cache: Cache, differs: Difference) -> Totals:
    """Moves into the root what holds however the pending factors turn out, and returns what is left.

    The model has not started yet.
    """
    policy = structs.replace(cache.policy, has_other_ranks=cache.key.in_group)
    units = hidden(cache).root.scan().units.values()
    shown = {unit.name: unit for unit in units if not refusal(unit, unit.rule, differs, policy)}
    pass_on(hidden(cache), cache, shown.values())
    left = [unit for unit in units if unit.name not in shown]
    if cache.settings.any_uid and not may_override_permissions():  # We may be unable to add to the model's folders.
        moves.make_folders(
            ancestors(unit.name.partition(b"{}")[0].rstrip(b"/") for unit in left), cache.root.path, True
        )
    return totals(left)


def hide(
    cache: Cache,
    must_go: Callable[[LocalUnit], object],
    started_at: float,
    *,
    keep_in: bytes = b"",
    spares_what_was_read: bool = False,
) -> bool:
    """Takes units from the root. Without `keep_in`, they are deleted.

    What the model has written since it started stays. What it has read, it would have built by now on an empty cache.
    Returns whether other files had to go with them.
    """
    root = cache.root
    tree, activity = root.scan_with_seeds(), Activity(cache, started_at)
    out_of_reach = [folder.rstrip(b"/") for folder in tree.unreadable]
    for unit in tree.units.values():
        if unit.is_a_whole_cache and not spares_what_was_read:  # One new file must not keep all the old ones.
            new = {entry.path for entry in activity.written_in(unit)}
            unit = structs.replace(unit, entries=[entry for entry in unit.entries if entry.path not in new])
        is_spared = activity.has_used(unit) if spares_what_was_read else activity.has_written(unit)
        if unit.files and not is_spared and must_go(unit):
            with suppress(FileNotFoundError, PermissionError):
                if keep_in:
                    _move_or_remove(cache, unit, keep_in)
                else:
                    moves.remove_unit(unit, root.path)
            out_of_reach += [path for path in moves.own_paths(unit) if os.path.lexists(b"%s/%s" % (root.path, path))]
    out_of_reach = [path for path in out_of_reach if not spares_what_was_read]  # Never from under a running model.
    for path in out_of_reach:
        _rename_away(root, path)
    if not spares_what_was_read:
        _hide_graphs_in_inductors_defaults(root, started_at)
    return bool(out_of_reach)


def _move_or_remove(cache: Cache, unit: Unit, place: bytes) -> None:
    try:
        moves.move_unit(unit, cache.root.path, place, cache.settings.any_uid)
    except (FileNotFoundError, PermissionError):
        raise
    except OSError:  # The disk is full, or another version of it is there. It must not stay for that.
        moves.remove_unit(unit, cache.root.path)
        moves.remove_unit(unit, place)


def discard_all(cache: Cache) -> None:
    """Empties the root. What is another user's and cannot be deleted goes where no model or save will find it."""
    root = cache.root
    moves.finish_killed_loads(root)
    remove_caches(root, keep_folders=True)
    hide(cache, lambda _: True, math.inf)
    for place in (root.waiting, root.joint):
        moves.discard(place)


def _hide_graphs_in_inductors_defaults(root: CacheRoot, started_at: float) -> None:
    """No scan sees these, so they are in no unit."""
    for path in in_inductors_defaults(root):
        if path.endswith((b"/fxgraph", b"/aotautograd")) and modified_at(path) < started_at * 1e9:
            _rename_away(root, path.removeprefix(root.path + b"/"))


def _rename_away(root: CacheRoot, path: bytes) -> None:
    """Hides a path that is another user's. A folder above it may lie where we can rename it, though not move it."""
    for place in sorted({path, *ancestors([path])}, reverse=True):
        old = b"%s/%s" % (root.path, place)
        with suppress(PermissionError):
            with suppress(FileNotFoundError):  # It has gone with another.
                remove_tree(moves.rename_out_of_sight(old))
                moves.make_folders([place] if b"/" not in place else [], root.path, any_uid=True)
            return


def has_built(cache: Cache) -> bool:
    ledger = cache.read_ledger()
    return any(unit.outputs() and name not in ledger for name, unit in cache.root.scan().units.items())


def release(cache: Cache, differs: Difference, policy: Policy) -> Release:
    """Moves what may be used into the root, beside a model that has just started, and deletes the rest.

    Hold the root's lock.
    """
    root = cache.root
    waiting, local = hidden(cache).root.scan().units, root.scan()
    if is_late := policy.is_compiling or is_too_late(root, waiting.values(), local):
        policy = structs.replace(policy, is_compiling=True)
    dropped = {unit.name for unit in waiting.values() if refusal(unit, unit.rule, differs, policy)}
    show(cache, root.waiting, waiting, dropped, local)
    if differs.relevant:
        cache.write_ledger({name: record.inherited() for name, record in cache.read_ledger().items()})
    return Release(is_whole=not dropped, is_late=is_late)


def is_too_late(root: CacheRoot, units: Iterable[LocalUnit], local: Tree) -> bool:
    """Whether the model has begun to compile what these units hold."""
    begun = (unit for unit in units if unit.files and local.has_begun(unit.name))
    return any(
        unit.rule.is_result or unit.rule.graph or not root.rules.of(unit).is_of_a_known_framework for unit in begun
    )


def show(cache: Cache, place: bytes, units: dict[bytes, LocalUnit], dropped: set[bytes], local: Tree) -> None:
    """Empties a hidden folder into the root, but for the dropped units and those that the model has begun."""
    root = cache.root
    shown = {name for name, unit in units.items() if name not in dropped and not (unit.files and local.has_begun(name))}
    for name in units.keys() - shown:
        moves.remove_unit(units[name], place)
    _remove_seeds(root, lambda name: name in shown and bool(units[name].files))
    ledger = {name: record for name, record in cache.read_ledger().items() if name in shown or name in local.units}
    ledger |= {name: record for name, record in hidden(cache, place).read_ledger().items() if name in shown}
    with moves.staging_area(root) as folder, suppress(FileNotFoundError):
        os.rename(place, folder)
        moves.add_missing(folder, root)
    cache.write_ledger(ledger)


def pass_on(source: Cache, target: Cache, units: Iterable[Unit]) -> None:
    """Moves units from one root to another, with their records."""
    records, moved = source.read_ledger(), {unit.name: unit for unit in units}
    for unit in moved.values():
        moves.move_unit(unit, source.root.path, target.root.path, source.settings.any_uid)
    os.makedirs(target.root.state, exist_ok=True)
    target.write_ledger(target.read_ledger() | {name: records[name] for name in moved if name in records})


def _remove_seeds(root: CacheRoot, is_stored: Callable[[bytes], bool]) -> None:
    """Makes way for the stored versions of seeded units, which a load prefers."""
    if seeds := root.read_ledger(SEEDED):
        for name, unit in root.scan_with_seeds().units.items():
            if is_stored(name) and is_unchanged(unit, seeds):
                moves.remove_unit(unit, root.path)
