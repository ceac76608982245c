"""What a load takes from other keys: its former one, the nearest one, and those of its job's other ranks."""

from contextlib import suppress
from functools import partial

from msgspec import Struct, structs

from compilecache.agent import promote, ranks
from compilecache.agent.cache import Cache, Deadline
from compilecache.agent.commit import commit, restored
from compilecache.agent.ranks import Group
from compilecache.agent.stage import Staged, Stager
from compilecache.api.outcomes import CacheError, Result
from compilecache.cache.first_release import unrecorded_factors
from compilecache.cache.key import factor_label, hashed
from compilecache.store import merge
from compilecache.store.inheritance import NearKey, nearest_key, without_stale_units
from compilecache.store.key_folder import KeyFolder, View
from compilecache.store.layer.format import Units
from compilecache.support.quantities import counted, format_size
from compilecache.support.text import printable

_FACTORS_NAMED = 8
_NOTHING_YET = Result("miss", message="the store holds nothing for this key yet")


class Found(Struct):
    result: Result
    staged: Staged | None = None  # What to move into the root.
    source_folder: KeyFolder | None = None  # Where that came from, if from another key of the same workload.


def after_a_miss(stager: Stager, own: View, group: Group | None) -> Found:
    # A later generation was started to be rid of bad files, which may have come from another key in the first place.
    if own.generation > 1:
        return Found(_NOTHING_YET)
    cache, nearest = stager.cache, None
    with suppress(CacheError):  # A miss is a miss, whatever is wrong with the other keys.
        if (former := _former_key(cache)) and (found := _take_from(former, stager, group)):
            return found
    with suppress(CacheError):
        key, rules = cache.key.shared, cache.root.rules
        nearest = nearest_key(cache.backend, cache.keyring, key, cache.former_key, rules, graphs=cache.inherit_graphs)
        if nearest and (found := _take_from(nearest, stager, group)):
            return found
    return Found(_miss(nearest, None))


def _former_key(cache: Cache) -> NearKey | None:
    if not cache.former_key or cache.former_key == cache.key.shared:
        return None
    return NearKey(cache.former_key, differs=(), unrecorded_factors=unrecorded_factors(cache.key, cache.former_key))


def _take_from(source: NearKey, stager: Stager, group: Group | None) -> Found | None:
    cache = stager.cache
    if not source.is_inheritable or (source.relevant and not cache.inherit):
        return None

    def pick(units: Units) -> Units:
        valid = source.valid_units(units, cache.root.rules, graphs=cache.inherit_graphs)
        if group:  # Graphs come only from the former key, since that is the one key that all ranks are sure to read.
            valid = group.safe_units(valid, graphs=source.key == cache.former_key)
        return without_stale_units(valid) if source.relevant else valid

    key_folder = KeyFolder(cache.backend, cache.keyring, source.key.id)
    staged = stager.stage(key_folder, pick)
    if not staged.units:
        return None
    if source.relevant:
        return Found(_miss(source, staged), staged)
    which = f"this workload's key on a node with another {' and '.join(map(factor_label, source.differs))}"
    which = which if source.differs else "the key that an earlier release gave this pod"
    result = restored(staged, "restored", generation=1)
    return Found(
        structs.replace(result, message=f"{result.message} from {key_folder.key_id}, {which}"), staged, key_folder
    )


def add_for_a_rank(cache: Cache, group: Group, own: View, found: Found, deadline: Deadline, *, missed: bool) -> Found:
    """Adds what the rank's former key and its job's other keys have.

    A rank's key fills as soon as one rank saves, so even after a hit the other keys may have more.
    """
    sources = []
    # After a miss, the former key has been tried already.
    if group.incomplete and not missed and own.generation == 1 and (former := _former_key(cache)):
        sources.append(former)
    with suppress(CacheError):
        sources += deadline.run(group.other_keys)
    for source in sources:
        with suppress(CacheError, OSError), promote.staging_area(cache.root) as folder:
            room = structs.replace(cache, size_cap=cache.size_cap - found.result.bytes)
            stager = Stager(room, cache.root.scan_with_seeds(), folder, deadline)
            if (more := deadline.run(partial(_take_from, source, stager, group))) and more.staged:
                commit(stager, more.staged, own.generation, inherited=bool(source.relevant))
                found = structs.replace(found, result=_with_more(found.result, more.result, source, own.generation))
    if group.incomplete and _lacks_stored_graphs(cache, own):
        note = f"no rank gets its graphs, since they are not saved for {group.incomplete} of {group.size}"
        return structs.replace(found, result=found.result.with_note(note))
    return found


def _lacks_stored_graphs(cache: Cache, own: View) -> bool:
    rules = cache.root.rules
    stored = {name for name, unit in merge.winners(own.layers).items() if rules.of(unit).graph}
    return bool(stored and stored - ranks.graphs_in(cache.root.scan()))


def _with_more(result: Result, more: Result, source: NearKey, generation: int) -> Result:
    added = f"{counted(more.files, 'file')} ({format_size(more.bytes)}) from the job's key {source.key.id}"
    return structs.replace(
        result,
        status="loaded",
        files=result.files + more.files,
        bytes=result.bytes + more.bytes,
        message=f"{result.message}; added {added}",
        generation=generation,
        contents=hashed([result.contents, more.contents]),
    )


def _miss(nearest: NearKey | None, inherited: Staged | None) -> Result:
    if not nearest:
        return _NOTHING_YET
    names = (*nearest.differs, *nearest.unrecorded_factors)
    differs = tuple(printable(name, 80) for name in names[:_FACTORS_NAMED])
    words = "; ".join(map(factor_label, differs)) + ("; and more" if len(names) > _FACTORS_NAMED else "")
    if not inherited:
        return Result("miss", message=f"the nearest key, {nearest.key.id}, differs in: {words}", differs=differs)
    result = restored(inherited, "inherited", generation=1)
    message = f"{result.message} from the nearest key, {nearest.key.id}, which differs in: {words}"
    return structs.replace(result, message=message, differs=differs, inherited_from=nearest.key.id)
