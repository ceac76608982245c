"""The Python API: the command line's options as keywords, around the same load and save."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypedDict, Unpack

from msgspec import Struct, structs

from compilecache.agent.cache import Cache, failure
from compilecache.agent.clear import clear
from compilecache.agent.load import load
from compilecache.agent.local import in_process
from compilecache.agent.local.presence import beside_compilers
from compilecache.agent.save import save, tidy
from compilecache.api.outcomes import CacheError, Trouble
from compilecache.api.outcomes import Result as Result
from compilecache.cli import flags
from compilecache.cli.options import UsageError, settled
from compilecache.cli.transfer import cache_of

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    store: Path
    dir: Path
    key: str
    read_only: bool
    no_inherit: bool
    inherit_graphs: bool
    exclude: Sequence[str]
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
_until_the_next_load = ExitStack()


def load_compile_cache(**options: Unpack[Options]) -> Result:
    """Restores the cache, and points the compilers of this process and its children at it. Call it before compiling."""
    _latest.clear()
    return _with_cache(options, _load, remember=True)


def save_compile_cache(**options: Unpack[Options]) -> Result:
    """Adds what the store lacks. Options default to those of the latest load."""
    return _with_cache({**_latest, **options}, _save)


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
    except SystemExit as ending:
        if not ending.code:
            _with_cache(same, _save)
        raise
    outcome.saved = _with_cache(same, _save)


def _with_cache(options: Mapping[str, object], work: Callable[[Cache], Result], remember: bool = False) -> Result:
    try:
        if remember:  # Also options that turn out to be wrong: a save must not fall back on another store.
            _latest.update(options)
        cache = cache_of(parsed := settled(flags.LIFE_CYCLE, options))
        if remember:  # With absolute paths, since the process may change its folder.
            _latest.update(
                store=parsed.store, dir=parsed.dir, signing_key=parsed.signing_key, trusted_key=cache.keyring.trusted
            )
        return work(cache)
    except UsageError as error:
        return failure(CacheError(Trouble.LOCAL_ERROR, re.sub(r"^--[-a-z]+", _as_keyword, str(error))))
    except Exception as error:
        return failure(error)


def _as_keyword(flag: re.Match[str]) -> str:
    return flag[0][2:].replace("-", "_")


def _load(cache: Cache) -> Result:
    _until_the_next_load.close()
    result = load(cache)
    _until_the_next_load.enter_context(beside_compilers(cache))
    if not (gaps := in_process.point_compilers_at(cache)):
        return result
    message = "; ".join([result.message, *(gap.message for gap in gaps)])
    return structs.replace(result, message=message, reason=result.reason or gaps[0].reason)


def _save(cache: Cache) -> Result:
    tidy(cache, result := save(cache))
    return result
