"""Restores a key's files into a cache root, or on a miss what is safe to inherit from the nearest key."""

import os

from msgspec import structs

from compilecache.agent import ownership, promote
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.commit import commit, restored
from compilecache.agent.other_keys import Found, add_for_a_rank, after_a_miss
from compilecache.agent.ranks import Group, record_if_unreadable
from compilecache.agent.stage import Staged, Stager
from compilecache.api.outcomes import ErrorReason, Result
from compilecache.cache.scan import Tree
from compilecache.cache.units import totals
from compilecache.store import merge
from compilecache.store.key_folder import View
from compilecache.support.quantities import counted
from compilecache.support.threads import Task

_MARKER_TIMEOUT = 2.0


def load(cache: Cache, *, replace: bool = False) -> Result:
    """Adds what the root lacks, or with `replace` swaps its contents.

    On a miss or an error it stays as it was, except that another key's files are set aside first.
    """
    return cache.reported(lambda: _load(cache, replace))


def preview(cache: Cache, *, replace: bool = False) -> Result:
    """Says what a load would find under its own key. It writes nothing."""

    def look() -> Result:
        view = Deadline("load", cache.load_timeout, cache.clock).run(cache.key_folder.view)
        held = restored(Staged(view, list(merge.winners(view.layers).values())), "the key holds", view.generation)
        message = held.message if held.files else "the key holds nothing, so a load could only inherit"
        if replace and os.path.isdir(cache.root.path):
            cache.root.refuse_home_or_checkout()
            message += f"; that would replace {counted(totals(cache.root.scan().units.values()).files, 'file')}"
        return _with_failures(structs.replace(held, status="skipped", message=message), view, fatal=False)

    return cache.reported(look)


def _load(cache: Cache, replace: bool) -> Result:
    if replace:
        cache.root.refuse_home_or_checkout()
    deadline = Deadline("load", cache.load_timeout, cache.clock)
    group = deadline.run(lambda: Group(cache)) if cache.key.in_group else None
    # At once, so that the ranks that load later see this one.
    joining = Task(group.join) if group and not cache.read_only else None
    with cache.root.locked(deadline.remaining):
        with promote.staging_area(cache.root) as folder:
            note = ownership.take_over(cache)
            stager = Stager(cache, Tree() if replace else cache.root.scan_with_seeds(), folder, deadline)
            own = deadline.run(
                lambda: stager.stage(cache.key_folder, group.own_units if group else lambda units: units)
            )
            is_empty = _holds_nothing(own, group)
            missed = is_empty and all(e.reason == ErrorReason.LAYER_UNTRUSTED for e in own.view.failures.values())
            found = Found(restored(own, "restored", own.view.generation), None if is_empty else own)
            if missed:
                found = deadline.run(lambda: after_a_miss(stager, own.view, group))
            if found.staged:
                inherited = bool(found.result.inherited_from)
                commit(stager, found.staged, own.view.generation, inherited=inherited, replace=replace)
        has_failed = is_empty and not missed
        if group and not has_failed:
            found = add_for_a_rank(cache, group, own.view, found, deadline, missed=missed)
    if not cache.read_only:  # The files are in place, so a failure from here on costs the pod nothing.
        timeout = min(deadline.remaining, _MARKER_TIMEOUT)
        for task in filter(None, (Task(lambda: _leave_markers(cache, own.view, found)), joining)):
            cache.clock.wait(task, timeout)
    return _with_unknown_settings(_with_failures(found.result, own.view, fatal=has_failed), cache).with_note(note)


def _holds_nothing(own: Staged, group: Group | None) -> bool:
    """Whether the key has nothing for this pod. If nothing was staged, the root may also have it all already."""
    if own.units:
        return False
    return not (group.own_units(merge.winners(own.view.layers)) if group else own.view.layers)


def _leave_markers(cache: Cache, view: View, found: Found) -> None:
    for name, error in view.failures.items():
        if error.reason == ErrorReason.LAYER_DAMAGED:
            cache.key_folder.mark_suspect(name)
    record_if_unreadable(cache, view)
    # A key that was filled from another is marked too. Otherwise a purge would miss it, and we would undo the purge.
    if view.layers or found.source_folder or cache.key.in_group:
        cache.key_folder.mark_used(view)
    if found.source_folder and found.staged:
        found.source_folder.mark_used(found.staged.view)


def _with_failures(result: Result, view: View, fatal: bool) -> Result:
    if not (failures := list(view.failures.values())):
        return result
    skipped = f"skipped {counted(len(failures), 'layer')}: {failures[0]}"
    if fatal:
        return Result("error", message=skipped, reason=failures[0].reason)
    return result.with_note(skipped, failures[0].reason)


def _with_unknown_settings(result: Result, cache: Cache) -> Result:
    if not (unknown := cache.backend.unknown_settings()):
        return result
    note = f"the bucket's Secret has keys that cannot be used: {', '.join(unknown[:10])}"
    return result.with_note(note, result.reason or ErrorReason.UNKNOWN_SETTING)
