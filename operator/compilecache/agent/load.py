"""Restores a key's files into a cache root, or on a miss what is safe to inherit from the nearest key."""

import os
import stat
from contextlib import suppress

from msgspec import Struct, structs

from compilecache.agent import ownership, promote
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.root import Record
from compilecache.agent.stage import Staged, Stager, Units
from compilecache.agent.unpack import folders_of, permissions
from compilecache.api.outcomes import CacheError, Result, Trouble
from compilecache.cache.first_release import overlooked
from compilecache.cache.key import spoken
from compilecache.cache.rules import Rules
from compilecache.cache.scan import Tree, scan
from compilecache.cache.units import Entry, digest, tally
from compilecache.store import merge
from compilecache.store.inheritance import NearKey, nearest_key, without_stale_units
from compilecache.store.shelf import Shelf, View
from compilecache.support.quantities import counted, format_size
from compilecache.support.text import printable
from compilecache.support.threads import Task

_MARKER_PATIENCE = 2.0
_FACTORS_NAMED = 8
_NOTHING_YET = Result("miss", message="the store holds nothing for this key yet")


class _Found(Struct):
    result: Result
    staged: Staged | None = None  # What to move into the root.
    source_shelf: Shelf | None = None  # Where that came from, if from another key of the same workload.


def load(cache: Cache, *, replace: bool = False) -> Result:
    """Adds what the root lacks, or with `replace` swaps its contents.

    On a miss or an error it stays as it was, except that another key's files are set aside first.
    """
    return cache.reported(lambda: _load(cache, replace))


def preview(cache: Cache, *, replace: bool = False) -> Result:
    """What a load would find under its own key. It writes nothing."""

    def look() -> Result:
        view = Deadline("load", cache.load_timeout).run(cache.shelf.view)
        held = restored(Staged(view, list(merge.winners(view.layers).values())), "the key holds", view.generation)
        message = held.message if held.files else "the key holds nothing, so a load could only inherit"
        if replace and os.path.isdir(cache.root.path):
            cache.root.refuse_if_precious()
            message += f"; that would replace {counted(tally(scan(cache.root.path).units.values()).files, 'file')}"
        return _with_failures(structs.replace(held, status="skipped", message=message), view, fatal=False)

    return cache.reported(look)


def _load(cache: Cache, replace: bool) -> Result:
    if replace:
        cache.root.refuse_if_precious()
    deadline = Deadline("load", cache.load_timeout)
    with cache.root.locked(deadline.remaining), promote.staging_area(cache.root) as folder:
        note = ownership.take_over(cache)
        stager = Stager(cache, Tree() if replace else scan(cache.root.path), folder, deadline)
        own = deadline.run(lambda: stager.stage(cache.shelf, lambda units: _for_this_rank(cache, units)))
        missed = not own.view.layers and all(e.reason == Trouble.LAYER_UNTRUSTED for e in own.view.failures.values())
        found = _Found(restored(own, "restored", own.view.generation), own if own.view.layers else None)
        if missed:
            found = deadline.run(lambda: _after_a_miss(stager, own.view))
        if found.staged:
            (promote.replace if replace else promote.add_missing)(folder, cache.root)
            inherited = bool(found.result.inherited_from)
            settle(stager, found.staged, own.view.generation, inherited=inherited, afresh=replace)
    if not cache.read_only:  # The files are in place, whatever becomes of this.
        Task(lambda: _leave_markers(cache, own.view, found)).wait(min(deadline.remaining, _MARKER_PATIENCE))
    result = _with_failures(found.result, own.view, fatal=not (missed or own.view.layers))
    return structs.replace(result, message=f"{result.message}; {note}") if note else result


def _for_this_rank(cache: Cache, units: Units) -> Units:
    """If one rank finds its autotune results and another does not, they wait for each other for ever."""
    if not cache.key.in_group:
        return units
    rules = Rules()
    return {name: unit for name, unit in units.items() if not rules.of(unit).by_agreement}


def _after_a_miss(stager: Stager, own: View) -> _Found:
    # A later generation was started to be rid of bad files, which may have come from another key in the first place.
    if own.generation > 1:
        return _Found(_NOTHING_YET)
    cache, nearest = stager.cache, None
    with suppress(CacheError):  # A miss is a miss, whatever is wrong with the other keys.
        former = cache.former_key or cache.key
        source = NearKey(former, differs=(), overlooked=overlooked(cache.key, former))
        if former != cache.key and (found := _take_from(source, stager)):
            return found
    with suppress(CacheError):
        nearest = nearest_key(cache.backend, cache.keyring, cache.key, cache.former_key, graphs=cache.inherit_graphs)
        if nearest and (found := _take_from(nearest, stager)):
            return found
    return _Found(_miss(nearest, None))


def _take_from(source: NearKey, stager: Stager) -> _Found | None:
    cache = stager.cache
    if not source.may_pass_on or (source.relevant and not cache.inherit):
        return None

    def pick(units: Units) -> Units:
        valid = _for_this_rank(cache, source.valid_units(units, graphs=cache.inherit_graphs))
        return without_stale_units(valid) if source.relevant else valid

    shelf = Shelf(cache.backend, cache.keyring, source.key.id)
    staged = stager.stage(shelf, pick)
    if not staged.units:
        return None
    if source.relevant:
        return _Found(_miss(source, staged), staged)
    which = f"this workload's key on a node with another {' and '.join(map(spoken, source.differs))}"
    which = which if source.differs else "the key that an earlier release gave this pod"
    result = restored(staged, "restored", generation=1)
    return _Found(structs.replace(result, message=f"{result.message} from {shelf.key_id}, {which}"), staged, shelf)


def settle(stager: Stager, staged: Staged, generation: int, *, inherited: bool = False, afresh: bool = False) -> None:
    """For after the move: moving things in changes a folder's time, and its mode may forbid it."""
    cache = stager.cache
    known = merge.folders(staged.view.layers)
    known |= {e.path: e for unit in staged.units for e in unit.entries if stat.S_ISDIR(e.mode)}
    for path in sorted(folders_of(staged.units) - stager.local.folders.keys(), reverse=True):
        folder = known.get(path) or Entry(path, stat.S_IFDIR | 0o755, 0)
        with suppress(OSError):
            os.utime(b"%s/%s" % (cache.root.path, path), ns=(folder.mtime, folder.mtime))
            os.chmod(b"%s/%s" % (cache.root.path, path), permissions(folder, cache.any_uid))
    ledger = {} if afresh else cache.root.read_ledger(cache.ledger_scope)
    for unit in staged.units:
        record = Record.of(unit, generation)
        ledger[unit.name] = structs.replace(record, revision=1, age=unit.age + 1) if inherited else record
    cache.root.write_ledger(cache.ledger_scope, ledger)


def _leave_markers(cache: Cache, view: View, found: _Found) -> None:
    for name, error in view.failures.items():
        if error.reason == Trouble.LAYER_DAMAGED:
            cache.shelf.mark_suspect(name)
    if view.layers or found.source_shelf:  # A purge must see our key too, or we would fill it with what was purged.
        cache.shelf.mark_used(view)
    if found.source_shelf and found.staged:
        found.source_shelf.mark_used(found.staged.view)


def _with_failures(result: Result, view: View, fatal: bool) -> Result:
    if not (failures := list(view.failures.values())):
        return result
    trouble = f"skipped {counted(len(failures), 'layer')}: {failures[0]}"
    if fatal:
        return Result("error", message=trouble, reason=failures[0].reason)
    return structs.replace(result, message=f"{result.message}; {trouble}", reason=failures[0].reason)


def _miss(nearest: NearKey | None, inherited: Staged | None) -> Result:
    if not nearest:
        return _NOTHING_YET
    names = (*nearest.differs, *nearest.overlooked)
    differs = tuple(printable(name, 80) for name in names[:_FACTORS_NAMED])
    words = "; ".join(map(spoken, differs)) + ("; and more" if len(names) > _FACTORS_NAMED else "")
    if not inherited:
        return Result("miss", message=f"the nearest key, {nearest.key.id}, differs in: {words}", differs=differs)
    result = restored(inherited, "inherited", generation=1)
    message = f"{result.message} from the nearest key, {nearest.key.id}, which differs in: {words}"
    return structs.replace(result, message=message, differs=differs, inherited_from=nearest.key.id)


def restored(staged: Staged, verb: str, generation: int) -> Result:
    size, files, _ = tally(staged.units)
    message = f"{verb} {counted(files, 'file')} ({format_size(size)})" if files else "every file is here already"
    contents = digest(b"".join(sorted(unit.digest for unit in staged.units))).hex()[:16]
    return Result("loaded", files=files, bytes=size, message=message, generation=generation, contents=contents)
