"""The sync command."""

import gc
from argparse import Namespace
from contextlib import ExitStack

from compilecache.cli.cluster.helper.address import is_in_a_cluster
from compilecache.cli.progress import progress_bar
from compilecache.cli.stores import filter_of, finish_with_faults, keyring_of, rebuild_catalog
from compilecache.protocol.outcomes import CacheError, ErrorReason, Result
from compilecache.store.backends.address import is_registry, open_registry, open_store
from compilecache.store.backends.interface import Backend
from compilecache.store.sync import Sync
from compilecache.support.quantities import counted, format_size
from compilecache.support.values import UsageError


def sync(options: Namespace) -> int:
    gc.enable()  # A store may have any number of keys.
    if options.move and options.delete:
        raise UsageError("--move and --delete together would empty the target at the second run")
    if options.move and (is_registry(options.source) or is_registry(options.target)):
        raise UsageError("--move does not go with a registry, which only carries a copy")
    with ExitStack() as stack:
        source = _open(stack, options.source, options, is_target=False)
        return _sync(options, source, _open(stack, options.target, options, is_target=True))


def _open(stack: ExitStack, address: str, options: Namespace, is_target: bool) -> Backend:
    if is_in_a_cluster(address):
        from compilecache.cli.cluster.helper.commands import open_in_the_cluster

        return open_in_the_cluster(
            stack, address, options, writes=bool(is_target or options.move) and not options.dry_run
        )
    return open_registry(address, pushes=is_target) if is_registry(address) else open_store(address)


def _sync(options: Namespace, source: Backend, target: Backend) -> int:
    work = Sync(
        source,
        target,
        keyring_of(options),
        move=bool(options.move),
        mirror=bool(options.delete),
        verify=bool(options.verify),
    )
    plans = work.plans(filter_of(options))
    layers, size = sum(len(plan.missing) for plan in plans), sum(plan.size for plan in plans)
    if options.max_size is not None and size > options.max_size:
        limit = format_size(options.max_size)
        raise CacheError(ErrorReason.TOO_LARGE, f"{format_size(size)} would be copied, and --max-size is {limit}")
    present = sum(len(plan.present) for plan in plans)
    deleted = layers + present if options.move else sum(name.endswith(".layer") for p in plans for name in p.surplus)
    if options.dry_run:
        faults = [fault for plan in plans for fault in plan.faults]
    else:
        with progress_bar() as progress:
            faults = work.run(plans, progress)
        target.commit()
        if not is_registry(options.target):  # No pod loads from one.
            rebuild_catalog(target)
        if options.move:
            rebuild_catalog(source)
    copy = "would copy" if options.dry_run else "meant to copy" if faults else "copied"
    delete = "deleted" if copy == "copied" else "delete"
    message = f"{copy} {counted(layers, 'layer')} ({format_size(size)})"
    if options.move or options.delete:
        message += f" and {delete} {deleted} from the {'source' if options.move else 'target'}"
    message += f"; the target had {present} already" if present else ""
    result = Result("skipped" if options.dry_run else "synced", files=layers, bytes=size, message=message)
    return finish_with_faults(options, result, faults, deleted=deleted)
