"""The Python API: a cache's settings as keywords, around the life cycle that pods have."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypedDict, Unpack

from msgspec import Struct, structs

from compilecache.engine.cache import Cache, failure
from compilecache.engine.life_cycle import LifeCycle
from compilecache.engine.load import load
from compilecache.engine.options import cache_from, from_keywords
from compilecache.engine.root.clear import clear
from compilecache.engine.save import run_upkeep
from compilecache.engine.save.publishing import Phase, WorkloadState
from compilecache.local import headers, in_process
from compilecache.local.program import Program
from compilecache.local.variables import Uncached
from compilecache.protocol.outcomes import Result as Result

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    store: Path
    dir: Path
    key: str
    read_only: bool
    no_inherit: bool
    inherit_graphs: bool
    exclude: Sequence[str]
    ignore: Sequence[str]
    framework: Sequence[str]
    size_cap: int | str
    timeout: float | str
    max_size: int | str
    max_age: str
    signing_key: Path
    trusted_key: Sequence[Path]


class Outcome(Struct):
    loaded: Result
    saved: Result | None = None  # Once the block has ended.


_latest: dict[str, object] = {}
_STARTED_AT = in_process.start_time()  # A child that is forked later has its parent's modules, and so keeps this.
_programs: dict[tuple[str, str], Program] = {}  # This process as each load saw it, by the root and the key's id.
_until_the_next_load = ExitStack()


def load_compile_cache(**options: Unpack[Options]) -> Result:
    """Restores the cache, and points the compilers of this process and its children at it. Call it before compiling."""
    _latest.clear()
    return _with_cache(options, _load, remember=True)


def save_compile_cache(**options: Unpack[Options]) -> Result:
    """Adds what the store lacks. Options default to those of the latest load."""
    return _with_cache({**_latest, **options}, _save_for(WorkloadState.WORKS))


def clear_local_cache(**options: Unpack[Options]) -> Result:
    """Empties the cache root, and leaves the store alone. Options default to those of the latest load."""
    return _with_cache({**_latest, **options}, lambda cache: clear(cache.root))


@contextmanager
def compile_cache(**options: Unpack[Options]) -> Iterator[Outcome]:
    """Loads, and saves when the block ends, unless it ends with an error: the files may be the reason."""
    outcome = Outcome(load_compile_cache(**options))
    same = dict(_latest)
    try:
        yield outcome
    except BaseException as ending:
        ended_well = isinstance(ending, SystemExit) and not ending.code
        _with_cache(same, _save_for(WorkloadState.WORKS if ended_well else WorkloadState.UNPROVEN))
        raise
    outcome.saved = _with_cache(same, _save_for(WorkloadState.WORKS))


def _with_cache(options: Mapping[str, object], work: Callable[[Cache], Result], remember: bool = False) -> Result:
    try:
        if remember:  # Also options that turn out to be wrong: a save must not fall back on another store.
            _latest.update(options)
        values = from_keywords(options)
        if remember:  # With absolute paths, since the process may change its folder.
            _latest.update({name: values.get(name) for name in ("store", "dir", "signing_key", "trusted_key")})
        return work(cache_from(values))
    except Exception as error:
        return failure(error)


def _load(cache: Cache) -> Result:
    _until_the_next_load.close()
    _programs[str(cache.root), cache.key.id] = program = Program.of_this_process(cache, _STARTED_AT)
    result = load(cache := program.cache)
    _until_the_next_load.enter_context(LifeCycle(cache).compiling())
    return _with_uncached(result, in_process.point_compilers_at(cache))


def _with_uncached(result: Result, uncached: list[Uncached]) -> Result:
    if not uncached:
        return result
    return result.with_note("; ".join(part.message for part in uncached), result.reason or uncached[0].reason)


def _as_loaded(cache: Cache) -> tuple[Cache, LifeCycle]:
    """Without a load, this process is not what has compiled, and the key's name is trusted as by a bare save."""
    if not (program := _programs.get((str(cache.root), cache.key.id))):
        return cache, LifeCycle(cache)
    headers.collect(cache.root, program.loaded_at)
    loaded = program.cache
    cache = structs.replace(cache, key=loaded.key, program=loaded.program)
    cache = cache.with_settings(is_checked_engine=loaded.settings.is_checked_engine)
    return cache, LifeCycle(cache, lambda: cache.with_key(program.checked(cache.root)))


def _save_for(workload: WorkloadState) -> Callable[[Cache], Result]:
    def save(cache: Cache) -> Result:
        cache, life = _as_loaded(cache)
        run_upkeep(cache, result := life.save(workload, Phase.ENDED))
        return _with_uncached(result, in_process.pointed_away(cache))

    return save
