"""The last step of a load: moves staged files into the root, records them, and describes them."""

import os
import stat
from contextlib import suppress

from msgspec import structs

from compilecache.agent import promote
from compilecache.agent.root import Record, Vote
from compilecache.agent.stage import Staged, Stager
from compilecache.agent.unpack import folders_of, permissions
from compilecache.api.outcomes import ErrorReason, Result
from compilecache.cache.units import Entry, short_hash, totals
from compilecache.store import merge
from compilecache.support.quantities import counted, format_size


def commit(stager: Stager, staged: Staged, generation: int, *, inherited: bool = False, replace: bool = False) -> None:
    """Moves the staged units into the root, and records them in its ledger."""
    cache = stager.cache
    (promote.replace if replace else promote.add_missing)(stager.folder, cache.root)
    # Folders come last: moving things in changes a folder's time, and its own mode may forbid the move.
    known = merge.folders(staged.view.layers)
    known |= {e.path: e for unit in staged.units for e in unit.entries if stat.S_ISDIR(e.mode)}
    for path in sorted(folders_of(staged.units) - stager.local.folders.keys(), reverse=True):
        folder = known.get(path) or Entry(path, stat.S_IFDIR | 0o755, 0)
        with suppress(OSError):
            os.utime(b"%s/%s" % (cache.root.path, path), ns=(folder.mtime, folder.mtime))
            os.chmod(b"%s/%s" % (cache.root.path, path), permissions(folder, cache.any_uid))
    ledger = {} if replace else cache.read_ledger()
    for unit in staged.units:
        record = Record.of(unit, generation, Vote.NONE if inherited else Vote.NOT_YET)
        ledger[unit.name] = structs.replace(record, revision=1, age=unit.age + 1) if inherited else record
    cache.write_ledger(ledger)


def restored(staged: Staged, verb: str, generation: int) -> Result:
    size, files, _ = totals(staged.units)
    message = f"{verb} {counted(files, 'file')} ({format_size(size)})" if files else "every file is here already"
    contents = short_hash(b"".join(sorted(unit.digest for unit in staged.units)))
    result = Result("loaded", files=files, bytes=size, message=message, generation=generation, contents=contents)
    if not staged.left_out:
        return result
    note = f"left out {format_size(staged.left_out)} that would pass the size cap"
    return result.with_note(note, ErrorReason.TOO_LARGE)
