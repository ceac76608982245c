"""The ls, verify, prune, purge and clear commands."""

import os
import re
import time
from argparse import Namespace
from glob import escape, glob

from msgspec import structs

from compilecache.cli.commands.transfer import keyring_of
from compilecache.cli.output import finish, table
from compilecache.cli.progress import progress_bar
from compilecache.engine.root import CacheRoot
from compilecache.engine.root.clear import clear as clear_root
from compilecache.keys.hardware import describe_hardware
from compilecache.protocol.outcomes import CacheError, ErrorReason, KeyNote, Result
from compilecache.store import identity, inventory, names
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.backends.interface import Backend
from compilecache.store.inventory import ALL_KEYS, KeyFilter, KeyListing
from compilecache.store.upkeep import retention, tasks
from compilecache.store.upkeep.retention import Retention
from compilecache.support.objects import timestamp
from compilecache.support.quantities import counted, format_size

_STARTED = time.monotonic()


def ls(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("ls", options)
    keys = _with_layers(_existing(options.store), filter_of(options))
    return _report(options, Result("listed", message=_total(keys)), keys)


def verify(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("verify", options)
    backend = _existing(options.store)
    keys = _with_layers(backend, filter_of(options))
    _require_a_match(backend, keys, filter_of(options))
    with progress_bar() as progress:
        faults = list(inventory.faults(backend, keyring_of(options), keys, progress))
    layers = counted(sum(len(listing.layers) for listing in keys), "layer")
    return finish_with_faults(
        options, Result("verified", bytes=_size(keys), message=f"read {layers} in {_total(keys)}"), faults
    )


def prune(options: Namespace) -> int:
    backend, limits = _existing(options.store), Retention(options.max_size, options.max_age)
    before = _with_layers(backend)
    if options.dry_run:  # Reading the store's clock would be a write.
        to_delete = set(retention.items_to_delete([item for key in before for item in key.items], time.time(), limits))
        after = [structs.replace(key, items=kept) for key in before if (kept := list(set(key.items) - to_delete))]
        after = [key for key in after if key.layers]
    else:
        tasks.prune(backend, keyring_of(options), limits)
        after = _with_layers(backend)
    freed, left = max(0, _size(before) - _size(after)), {listing.key for listing in after}
    message = f"{'would free' if options.dry_run else 'freed'} {format_size(freed)}, leaving {_total(after)}"
    result = Result("skipped" if options.dry_run else "pruned", bytes=freed, message=message)
    return _report(options, result, [listing for listing in before if listing.key not in left])


def purge(options: Namespace) -> int:
    if options.cache is not None:
        return _in_the_cluster("purge", options)
    backend = _existing(options.store)
    keys = [listing for listing in inventory.list_keys(backend, filter_of(options)) if listing.is_in_use]
    _require_a_match(backend, keys, filter_of(options))
    for listing in keys if not options.dry_run else ():
        inventory.purge(backend, listing)
    message = f"{'would delete' if options.dry_run else 'deleted'} {_total(keys)}"
    return _report(options, Result("skipped" if options.dry_run else "purged", message=message), keys)


def clear(options: Namespace) -> int:
    return finish(_timed(clear_root(CacheRoot(options.dir), options.dry_run)), options.json)


def filter_of(options: Namespace) -> KeyFilter:
    return KeyFilter(options.key, options.workload)


def _in_the_cluster(command: str, options: Namespace) -> int:
    from compilecache.cli.cluster.helper.commands import in_the_cluster

    return in_the_cluster(command, options)


def finish_with_faults(options: Namespace, result: Result, faults: list[CacheError], **more: object) -> int:
    """Prints the faults and the result, and returns the exit status. Any fault makes the result an error."""
    if faults:
        message = f"{result.message}, with {counted(len(faults), 'problem')}"
        result = structs.replace(result, status="error", reason=faults[0].reason, message=message)
    problems = [{"reason": fault.reason, "message": str(fault)} for fault in faults]
    if not options.json and problems:
        table(["REASON", "PROBLEM"], (list(problem.values()) for problem in problems))
    return finish(_timed(result), options.json, problems=problems, **more)


def _report(options: Namespace, result: Result, keys: list[KeyListing]) -> int:
    rows = [
        {
            "key": listing.key,
            "generation": listing.generation,
            "layers": len(listing.layers),
            "bytes": listing.size,
            "last_used": timestamp(names.last_use(listing.items)),
            "factors": listing.factors,
            "ranks": listing.ranks,
            **structs.asdict(_described(listing)),
        }
        for listing in keys
    ]
    if not options.json and keys:
        table(
            ["KEY", "WORKLOAD", "SIZE", "LAST USED", "COLD", "WARM", "HARDWARE", "IMAGE"],
            map(_cells, keys),
            folds=False,
        )
    return finish(_timed(structs.replace(result, bytes=result.bytes or _size(keys))), options.json, keys=rows)


def _described(listing: KeyListing) -> KeyNote:
    """Returns the key's note. What no pod has described is filled in from its factors."""
    note, factors = listing.note, listing.factors
    image, hardware = note.image or factors.get("image", ""), note.hardware or describe_hardware(factors)
    return structs.replace(note, workloads=listing.workloads, image=image, hardware=hardware)


def _cells(listing: KeyListing) -> list[object]:
    note = _described(listing)
    workload = ",".join(note.workloads) or ("" if listing.factors else "(unreadable)")
    times = ("" if seconds is None else f"{seconds:.0f}s" for seconds in (note.cold_seconds, note.warm_seconds))
    image = re.sub(r"(sha256:[0-9a-f]{12})[0-9a-f]{52}", r"\1", note.image)
    cells = (
        listing.key,
        workload,
        format_size(listing.size),
        timestamp(names.last_use(listing.items)),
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
        raise CacheError(ErrorReason.STORE_UNAVAILABLE, f"{backend.location} is not a folder; has anything been saved?")
    # A claim has a store for each CompileCache.
    if not _is_a_store(address) and (below := sorted(filter(_is_a_store, glob(f"{escape(address)}/*")))):
        raise CacheError(
            ErrorReason.STORE_UNAVAILABLE, f"{address} is not a store, but these are: {' '.join(below[:10])}"
        )
    return backend


def _is_a_store(folder: str) -> bool:
    return any(os.path.isdir(f"{folder}/{name}") for name in (names.KEYS, identity.FOLDER))


def _require_a_match(backend: Backend, keys: list[KeyListing], key_filter: KeyFilter) -> None:
    """Raises if nothing matched. An empty store is fine, but a wrong address or key must not pass for one."""
    if not keys and not (key_filter.is_everything and identity.read(backend)):
        raise CacheError(ErrorReason.LOCAL_ERROR, inventory.nothing_there(backend, key_filter))


def _with_layers(backend: Backend, key_filter: KeyFilter = ALL_KEYS) -> list[KeyListing]:
    return [listing for listing in inventory.list_keys(backend, key_filter) if listing.layers]


def _size(keys: list[KeyListing]) -> int:
    return sum(listing.size for listing in keys)


def _total(keys: list[KeyListing]) -> str:
    return f"{counted(len(keys), 'key')} ({format_size(_size(keys))})"


def _timed(result: Result) -> Result:
    return structs.replace(result, seconds=round(time.monotonic() - _STARTED, 3))
