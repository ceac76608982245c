"""What follows once staged files have been moved into the root: their record, and the result."""

import os
import stat
from contextlib import suppress

from msgspec import structs

from compilecache.agent.root import Record, Vote
from compilecache.agent.stage import Staged, Stager
from compilecache.agent.unpack import folders_of, permissions
from compilecache.api.outcomes import Result, Trouble
from compilecache.cache.units import Entry, digest, tally
from compilecache.store import merge
from compilecache.support.quantities import counted, format_size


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
        record = Record.of(unit, generation, Vote.NONE if inherited else Vote.NOT_YET)
        ledger[unit.name] = structs.replace(record, revision=1, age=unit.age + 1) if inherited else record
    cache.root.write_ledger(cache.ledger_scope, ledger)


def restored(staged: Staged, verb: str, generation: int) -> Result:
    size, files, _ = tally(staged.units)
    message = f"{verb} {counted(files, 'file')} ({format_size(size)})" if files else "every file is here already"
    contents = digest(b"".join(sorted(unit.digest for unit in staged.units))).hex()[:16]
    result = Result("loaded", files=files, bytes=size, message=message, generation=generation, contents=contents)
    if not staged.left_out:
        return result
    note = f"left out {format_size(staged.left_out)} that would pass the size cap"
    return structs.replace(with_note(result, note), reason=Trouble.TOO_LARGE)


def with_note(result: Result, note: str) -> Result:
    return structs.replace(result, message=f"{result.message}; {note}") if note else result
