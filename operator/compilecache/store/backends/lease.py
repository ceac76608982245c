"""A lease that is only a blob's existence. Retention removes a dead holder's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from compilecache.protocol.outcomes import CacheError
from compilecache.store.backends.interface import Backend


@contextmanager
def lease_by_creating(backend: Backend, name: str, create: Callable[[str], bool]) -> Iterator[bool]:
    """Takes a lease by creating its blob. `create` returns False if the name is taken."""
    granted = True  # A store that cannot tell must not stop compaction.
    with suppress(CacheError):
        granted = create(name)
    try:
        yield granted
    finally:
        if granted:
            with suppress(CacheError):
                backend.delete(name)
