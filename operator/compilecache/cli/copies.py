"""What `backup` and `restore` share: they copy one CompileCache's store after the other, whatever becomes of each."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from compilecache.cli.cluster.helper.commands import open_in_the_cluster
from compilecache.cli.output import say
from compilecache.cli.stores import finish_with_faults
from compilecache.protocol.outcomes import CacheError, Result
from compilecache.store.backends.address import is_registry, open_registry, open_store
from compilecache.store.backends.interface import Backend
from compilecache.store.backups import Backup, CacheName, Copied
from compilecache.support.quantities import counted, format_size


def open_backup(address: str, writes: bool) -> Backup:
    return Backup(open_registry(address, pushes=writes) if is_registry(address) else open_store(address))


@contextmanager
def store_in_the_cluster(cache: CacheName, options: Namespace, writes: bool) -> Iterator[Backend]:
    with ExitStack() as stack:
        yield open_in_the_cluster(stack, f"cc://{cache}", options, writes)


def copy_each(caches: Iterable[CacheName], copy: Callable[[CacheName], Copied]) -> dict[CacheName, Copied]:
    outcomes = {}
    for cache in caches:
        try:
            outcomes[cache] = copied = copy(cache)
        except CacheError as error:
            outcomes[cache] = copied = Copied(faults=[error])
        say(f"{cache}: {copied.faults[0] if copied.faults else _amount([copied])}")
    return outcomes


def finish_copies(options: Namespace, outcomes: dict[CacheName, Copied]) -> int:
    faults = [CacheError(fault.reason, f"{cache}: {fault}") for cache, own in outcomes.items() for fault in own.faults]
    done = {cache: own for cache, own in outcomes.items() if not own.faults}
    result = Result(
        "synced",
        files=sum(own.layers for own in done.values()),
        bytes=sum(own.bytes for own in done.values()),
        message=f"{counted(len(done), 'CompileCache')}: copied {_amount(list(done.values()))}",
    )
    return finish_with_faults(options, result, faults, caches=list(map(str, done)))


def _amount(copies: list[Copied]) -> str:
    layers, size = sum(each.layers for each in copies), sum(each.bytes for each in copies)
    left_out = sum(each.keys_left_out for each in copies)
    rest = f", without {counted(left_out, 'key')} that did not fit" if left_out else ""
    return f"{counted(layers, 'layer')} ({format_size(size)}){rest}"
