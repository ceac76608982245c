"""Restores a key's files into a cache root, or on a miss what is safe to inherit from the nearest key."""

import os
from contextlib import suppress

from msgspec import structs

from compilecache.engine import ownership
from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.load import sources
from compilecache.engine.load.restore import Restored, Source, described, restore
from compilecache.engine.load.stage import Staged
from compilecache.frameworks.declarations import TEMP
from compilecache.frameworks.units import totals
from compilecache.keys.key import factor_label, hashed, labels_of
from compilecache.keys.reuse import Policy
from compilecache.protocol.outcomes import CacheError, ErrorReason, Result
from compilecache.protocol.remedies import advice_on
from compilecache.store import shedding
from compilecache.store.key_folder import View
from compilecache.store.names import part_of
from compilecache.support.quantities import counted, format_size
from compilecache.support.text import printable
from compilecache.support.threads import Task

_MARKER_TIMEOUT = 2.0
_FACTORS_NAMED = 8
_NOTHING_YET = Result("miss", message="the store holds nothing for this key yet")


def load(cache: Cache, *, replace: bool = False) -> Result:
    """Adds what the root lacks, or with `replace` swaps its contents on a hit.

    On a miss or an error it stays as it was, except that another key's files are set aside first.
    """
    return Load(cache, replace=replace).run()


def preview(cache: Cache, *, replace: bool = False) -> Result:
    """Says what a load would find under its own key. It writes nothing."""

    def look() -> Result:
        deadline = Deadline("load", cache.settings.load_timeout, cache.clock)
        view = deadline.run(lambda: cache.with_key(sources.likely_key(cache)).key_folder.view())
        held = described(Staged(view, list(shedding.current_units(view.layers).values())), "the key holds")
        message = held.message if held.files else "the key holds nothing, so a load could only inherit"
        if replace and os.path.isdir(cache.root.path):
            cache.root.refuse_home_or_checkout()
            message += f"; that would replace {counted(totals(cache.root.scan().units.values()).files, 'file')}"
        return _with_failures(structs.replace(held, status="skipped", message=message), view, fatal=False)

    return cache.reported(look)


class Load:
    """One load. It takes pending factors to be those of what it finds, and `cache` then has the key that it assumed."""

    def __init__(
        self, cache: Cache, *, replace: bool = False, beside_a_model: bool = False, is_compiling: bool = False
    ) -> None:
        self.cache = cache
        self._replace = replace
        self._beside_a_model = beside_a_model
        self._is_compiling = is_compiling
        self._deadline = Deadline("load", cache.settings.load_timeout, cache.clock)
        self._same_workload: Restored | None = None  # What came from another key that stands for ours.

    def run(self) -> Result:
        result = self.cache.reported(self._run)
        return structs.replace(result, variant=self.cache.key.variant if not self.cache.key.pending else "")

    def _run(self) -> Result:
        if self._replace:
            self.cache.root.refuse_home_or_checkout()
        deadline = self._deadline
        cache = self.cache = self.cache.with_key(deadline.run(lambda: sources.likely_key(self.cache)))
        with cache.root.locked(deadline.remaining):
            note = ownership.take_over(cache)
            result, view = self._restore_all()
        # The files are in place, so a failure from here on costs the pod nothing.
        cache.clock.wait(Task(lambda: self._leave_markers(view)), min(deadline.remaining, _MARKER_TIMEOUT))
        return _with_unknown_settings(result, cache).with_note(note)

    def _restore_all(self) -> tuple[Result, View]:
        cache = self.cache
        # A rank's loader hides what is joint until the operator's word. Beside a model, it is too late for that.
        has_other_ranks = cache.key.in_group and self._beside_a_model
        policy = structs.replace(cache.policy, has_other_ranks=has_other_ranks, is_compiling=self._is_compiling)
        own = self._restore(Source.own(cache, policy))
        view = own.staged.view
        if own.is_a_find:
            result = self._with_its_former_key(_of_own_key(own), view, policy)
        elif any(error.reason != ErrorReason.LAYER_UNTRUSTED for error in view.failures.values()):
            return _with_failures(_NOTHING_YET, view, fatal=True), view
        else:
            result = _NOTHING_YET
            for source in sources.after_a_miss(cache, policy, view.generation, self._deadline):
                if (result := self._take_from(source, view.generation)).status == "loaded":
                    break
        return _with_failures(result, view, fatal=False), view

    def _restore(self, source: Source, generation: int = 0, room: int | None = None) -> Restored:
        cache = self.cache if room is None else self.cache.with_settings(size_cap=room)
        replace = self._replace and not source.is_inherited
        return restore(
            cache, source, self._deadline, generation=generation, replace=replace, beside_a_model=self._beside_a_model
        )

    def _take_from(self, source: Source, generation: int) -> Result:
        found = None
        with suppress(CacheError):
            found = self._restore(source, generation) if source.difference.is_inheritable else None
        if found and found.is_a_find:
            self.cache = self.cache.with_key(self.cache.key.assuming(source.key))
            self._same_workload = None if source.is_inherited else found
        elif source.key == self.cache.former_key and not source.difference.names:
            return _NOTHING_YET
        result = _of_another_key(source, found)
        if source.changing and source.difference.names:
            result = structs.replace(result, changing=printable(source.changing, 80))
            result = result.with_note(advice_on(result.changing))
        return structs.replace(result, generation=generation if found and found.is_a_find else 0)

    def _with_its_former_key(self, result: Result, view: View, policy: Policy) -> Result:
        """Adds a rank's former key. The shared one fills as soon as any rank saves, so even a hit may lack much."""
        has_saved = any(part_of(layer.name).rank for layer in view.layers)
        if self.cache.key.in_group and not has_saved and view.generation == 1:
            for source in sources.former(self.cache, policy):
                with suppress(CacheError, OSError):
                    more = self._restore(source, view.generation, room=self.cache.settings.size_cap - result.bytes)
                    return _with_more(result, more) if more.staged.units else result
        return result

    def _leave_markers(self, view: View) -> None:
        cache, other, read_only = self.cache, self._same_workload, self.cache.settings.read_only
        for name, error in view.failures.items():
            if error.reason == ErrorReason.LAYER_DAMAGED and not read_only:
                cache.key_folder.mark_suspect(name)
        # A key that was filled from another is marked too, or a purge would miss it, and we would undo the purge.
        if view.layers or other:
            cache.key_folder.mark_used(view, cache.key.variant, read_only)
        if other:
            other.source.folder.mark_used(other.staged.view, other.source.key.variant, read_only)


def _of_own_key(own: Restored) -> Result:
    result = own.result("restored")
    if _lacks_inductors_header(own):
        result = result.with_note("Inductor's precompiled header is not among them, so torch may build it again")
    if not (unknown := own.source.key.unknown):
        return result
    message = f"{result.message} that do not depend on: {labels_of(unknown[:_FACTORS_NAMED])}"
    return structs.replace(result, message=message, differs=_shown(unknown), inherited_from=own.source.key.shared.id)


def _lacks_inductors_header(own: Restored) -> bool:
    """Whether the key has Inductor's CPU kernels and no header, as when we could not tell where torch keeps it."""
    if own.source.key.may_use_accelerator or own.source.key.unknown:
        return False
    has_kernels = any(unit.name.endswith((b".main.so", b".kernel.so")) for unit in own.staged.units)
    stored = (unit for layer in own.staged.view.layers for unit in layer.units)
    return has_kernels and not any(unit.framework == TEMP.name and unit.files for unit in stored)


def _of_another_key(source: Source, found: Restored | None) -> Result:
    names, key_id = source.difference.names, source.key.id
    words = labels_of(_shown(names)) + ("; and more" if len(names) > _FACTORS_NAMED else "")
    if not (found and found.is_a_find):
        message = f"the nearest key, {key_id}, differs in: {words}"
        return Result("miss", message=message, differs=_shown(names), withheld=found.withheld if found else {})
    if source.is_inherited:
        result = found.result("inherited")
        message = f"{result.message} from the nearest key, {key_id}, which differs in: {words}"
        return structs.replace(result, message=message, differs=_shown(names), inherited_from=key_id)
    result, hardware = found.result("restored"), " and ".join(map(factor_label, names))
    which = f"this workload's key on a node with another {hardware}"
    which = which if names else "the key that an earlier release gave this pod"
    return structs.replace(result, message=f"{result.message} from {key_id}, {which}")


def _shown(factors: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(printable(name, 80) for name in factors[:_FACTORS_NAMED])


def _with_more(result: Result, found: Restored) -> Result:
    more = found.result("added")
    added = f"{counted(more.files, 'file')} ({format_size(more.bytes)}) from its former key {found.source.key.id}"
    return structs.replace(
        result,
        files=result.files + more.files,
        bytes=result.bytes + more.bytes,
        message=f"{result.message}; added {added}",
        contents=hashed([result.contents, more.contents]),
    )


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
