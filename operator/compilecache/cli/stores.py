"""What the commands that work on a whole store share: finding its keys, and printing them."""

import os
import re
import time
from argparse import Namespace
from contextlib import suppress
from glob import escape, glob

from msgspec import structs

from compilecache.cli.output import finish, table
from compilecache.engine.options import keyring
from compilecache.keys.hardware import describe_hardware
from compilecache.protocol.outcomes import CacheError, ErrorReason, KeyNote, Result
from compilecache.store import catalog, identity, inventory, names
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.backends.interface import Backend
from compilecache.store.inventory import ALL_KEYS, KeyFilter, KeyListing
from compilecache.store.layer.signing import Keyring
from compilecache.support.objects import timestamp
from compilecache.support.quantities import counted, format_size

_STARTED = time.monotonic()


def keyring_of(options: Namespace) -> Keyring:
    return keyring(getattr(options, "signing_key", None), options.trusted_key)


def filter_of(options: Namespace) -> KeyFilter:
    return KeyFilter(options.key, options.workload)


def in_the_cluster(command: str, options: Namespace) -> int:
    from compilecache.cli.cluster.helper import commands

    return commands.in_the_cluster(command, options)


def finish_with_faults(options: Namespace, result: Result, faults: list[CacheError], **more: object) -> int:
    """Prints the faults and the result, and returns the exit status. Any fault makes the result an error."""
    if faults:
        message = f"{result.message}, with {counted(len(faults), 'problem')}"
        result = structs.replace(result, status="error", reason=faults[0].reason, message=message)
    problems = [{"reason": fault.reason, "message": str(fault)} for fault in faults]
    if not options.json and problems:
        table(["REASON", "PROBLEM"], (list(problem.values()) for problem in problems))
    return finish(timed(result), options.json, problems=problems, **more)


def finish_with_keys(options: Namespace, result: Result, keys: list[KeyListing]) -> int:
    rows = [
        {
            "key": listing.key,
            "generation": listing.generation,
            "layers": len(listing.layers),
            "bytes": listing.size,
            "last_used": timestamp(names.last_use(listing.items)),
            "factors": listing.factors,
            "ranks": listing.ranks,
            **structs.asdict(_note_of(listing)),
        }
        for listing in keys
    ]
    if not options.json and keys:
        table(
            ["KEY", "WORKLOAD", "SIZE", "LAST USED", "COLD", "WARM", "HARDWARE", "IMAGE"],
            map(_cells, keys),
            folds=False,
        )
    return finish(timed(structs.replace(result, bytes=result.bytes or size_of(keys))), options.json, keys=rows)


def _note_of(listing: KeyListing) -> KeyNote:
    """Returns the key's note. What no pod has described is filled in from its factors."""
    note, factors = listing.note, listing.factors
    image, hardware = note.image or factors.get("image", ""), note.hardware or describe_hardware(factors)
    return structs.replace(note, workloads=listing.workloads, image=image, hardware=hardware)


def _cells(listing: KeyListing) -> list[object]:
    note = _note_of(listing)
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


def existing_store(address: str) -> Backend:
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


def require_a_match(backend: Backend, keys: list[KeyListing], key_filter: KeyFilter) -> None:
    """Raises if nothing matched. An empty store is fine, but a wrong address or key must not pass for one."""
    if not keys and not (key_filter.is_everything and identity.read(backend)):
        raise CacheError(ErrorReason.LOCAL_ERROR, inventory.nothing_there(backend, key_filter))


def keys_with_layers(backend: Backend, key_filter: KeyFilter = ALL_KEYS) -> list[KeyListing]:
    return [listing for listing in inventory.list_keys(backend, key_filter) if listing.layers]


def size_of(keys: list[KeyListing]) -> int:
    return sum(listing.size for listing in keys)


def described(keys: list[KeyListing]) -> str:
    return f"{counted(len(keys), 'key')} ({format_size(size_of(keys))})"


def timed(result: Result) -> Result:
    return structs.replace(result, seconds=round(time.monotonic() - _STARTED, 3))


def rebuild_catalog(backend: Backend) -> None:
    with suppress(CacheError):  # It is only a hint.
        catalog.rebuild(backend, names.everything(backend), time.time())
