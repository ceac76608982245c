"""ls, verify, prune, purge and clear."""

import os
import re
import time
from argparse import Namespace
from glob import escape, glob

from msgspec import structs

from compilecache.agent.clear import clear as clear_root
from compilecache.agent.root import CacheRoot
from compilecache.api.outcomes import CacheError, KeyNote, Result, Trouble
from compilecache.cache.hardware import in_words
from compilecache.cli.output import finish, table
from compilecache.cli.progress import progress_bar
from compilecache.cli.transfer import keyring_of
from compilecache.store import inventory, marker, names, retention, upkeep
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.backends.interface import Backend
from compilecache.store.inventory import EVERYTHING, Choice, Holding
from compilecache.store.retention import Retention
from compilecache.support.objects import timestamp
from compilecache.support.quantities import counted, format_size

_STARTED = time.monotonic()


def ls(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("ls", options)
    held = _with_layers(_existing(options.store), choice_of(options))
    return _report(options, Result("listed", message=_total(held)), held)


def verify(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("verify", options)
    backend = _existing(options.store)
    held = _with_layers(backend, choice_of(options))
    _refuse_a_slip(backend, held, choice_of(options))
    with progress_bar() as progress:
        faults = list(inventory.faults(backend, keyring_of(options), held, progress))
    layers = counted(sum(len(holding.layers) for holding in held), "layer")
    return conclude(options, Result("verified", bytes=_size(held), message=f"read {layers} in {_total(held)}"), faults)


def prune(options: Namespace) -> int:
    backend, limits = _existing(options.store), Retention(options.max_size, options.max_age)
    before = _with_layers(backend)
    if options.dry_run:  # Reading the store's clock would be a write.
        doomed = set(retention.expendable([item for held in before for item in held.items], time.time(), limits))
        after = [structs.replace(held, items=kept) for held in before if (kept := list(set(held.items) - doomed))]
        after = [held for held in after if held.layers]
    else:
        upkeep.prune(backend, keyring_of(options), limits)
        after = _with_layers(backend)
    freed, left = max(0, _size(before) - _size(after)), {held.key for held in after}
    message = f"{'would free' if options.dry_run else 'freed'} {format_size(freed)}, leaving {_total(after)}"
    result = Result("skipped" if options.dry_run else "pruned", bytes=freed, message=message)
    return _report(options, result, [held for held in before if held.key not in left])


def purge(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("purge", options)
    backend = _existing(options.store)
    held = [holding for holding in inventory.holdings(backend, choice_of(options)) if holding.is_in_use]
    _refuse_a_slip(backend, held, choice_of(options))
    for holding in held if not options.dry_run else ():
        inventory.purge(backend, holding)
    message = f"{'would delete' if options.dry_run else 'deleted'} {_total(held)}"
    return _report(options, Result("skipped" if options.dry_run else "purged", message=message), held)


def clear(options: Namespace) -> int:
    return finish(_timed(clear_root(CacheRoot(options.dir), options.dry_run)), options.json)


def choice_of(options: Namespace) -> Choice:
    return Choice(options.key, options.workload)


def _in_the_cluster(command: str, options: Namespace) -> int:
    from compilecache.cli.helper.commands import in_the_cluster

    return in_the_cluster(command, options)


def conclude(options: Namespace, result: Result, faults: list[CacheError], **more: object) -> int:
    """Any fault makes it an error."""
    if faults:
        message = f"{result.message}, with {counted(len(faults), 'problem')}"
        result = structs.replace(result, status="error", reason=faults[0].reason, message=message)
    problems = [{"reason": fault.reason, "message": str(fault)} for fault in faults]
    if not options.json and problems:
        table(["REASON", "PROBLEM"], (list(problem.values()) for problem in problems))
    return finish(_timed(result), options.json, problems=problems, **more)


def _report(options: Namespace, result: Result, held: list[Holding]) -> int:
    rows = [
        {
            "key": holding.key,
            "generation": holding.generation,
            "layers": len(holding.layers),
            "bytes": holding.size,
            "last_used": timestamp(names.last_use(holding.items)),
            "factors": holding.factors,
            "ranks": holding.ranks,
            **structs.asdict(_described(holding)),
        }
        for holding in held
    ]
    if not options.json and held:
        table(
            ["KEY", "WORKLOAD", "SIZE", "LAST USED", "COLD", "WARM", "HARDWARE", "IMAGE"],
            map(_cells, held),
            folds=False,
        )
    return finish(_timed(structs.replace(result, bytes=result.bytes or _size(held))), options.json, keys=rows)


def _described(held: Holding) -> KeyNote:
    """A key that no pod has described has only its factors."""
    note, factors = held.note, held.factors
    image, hardware = note.image or factors.get("image", ""), note.hardware or in_words(factors)
    return structs.replace(note, workloads=held.workloads, image=image, hardware=hardware)


def _cells(held: Holding) -> list[object]:
    note = _described(held)
    workload = ",".join(note.workloads) or ("" if held.factors else "(unreadable)")
    times = ("" if seconds is None else f"{seconds:.0f}s" for seconds in (note.cold_seconds, note.warm_seconds))
    image = re.sub(r"(sha256:[0-9a-f]{12})[0-9a-f]{52}", r"\1", note.image)
    cells = (
        held.key,
        workload,
        format_size(held.size),
        timestamp(names.last_use(held.items)),
        *times,
        note.hardware,
        image,
    )
    return [cell or "-" for cell in cells]


def _existing(address: str) -> Backend:
    backend = open_store(address)
    if is_url(address):
        return backend
    if not os.path.isdir(address):
        raise CacheError(Trouble.STORE_UNAVAILABLE, f"{backend.location} is not a folder; has anything been saved?")
    # A claim has a store for each CompileCache.
    if not _is_a_store(address) and (below := sorted(filter(_is_a_store, glob(f"{escape(address)}/*")))):
        raise CacheError(Trouble.STORE_UNAVAILABLE, f"{address} is not a store, but these are: {' '.join(below[:10])}")
    return backend


def _is_a_store(folder: str) -> bool:
    return any(os.path.isdir(f"{folder}/{name}") for name in (names.KEYS, marker.FOLDER))


def _refuse_a_slip(backend: Backend, held: list[Holding], choice: Choice) -> None:
    """An empty store is fine, but a wrong address or key must not pass for one."""
    if not held and not (choice.is_everything and marker.read(backend)):
        raise CacheError(Trouble.LOCAL_ERROR, inventory.nothing_there(backend, choice))


def _with_layers(backend: Backend, choice: Choice = EVERYTHING) -> list[Holding]:
    return [holding for holding in inventory.holdings(backend, choice) if holding.layers]


def _size(held: list[Holding]) -> int:
    return sum(holding.size for holding in held)


def _total(held: list[Holding]) -> str:
    return f"{counted(len(held), 'key')} ({format_size(_size(held))})"


def _timed(result: Result) -> Result:
    return structs.replace(result, seconds=round(time.monotonic() - _STARTED, 3))
