"""Where a store is: a folder's path, or the URL of a bucket or of a built-in store."""

import re
from typing import TYPE_CHECKING

from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import Backend
from compilecache.store.backends.retry import LONGEST_OUTAGE, Retrying
from compilecache.support.clock import Clock

if TYPE_CHECKING:
    from compilecache.store.backends.registry import RegistryBackend

_BUILT_IN_OUTAGE = 10.0  # Seconds of retries. A restart of the server takes less, and its other faults last far longer.


def is_built_in(address: str) -> bool:
    return address.startswith("builtin://")


def is_registry(address: str) -> bool:
    return address.startswith("oci://")


def is_url(address: str) -> bool:
    return bool(re.match(r"\w+://", address))


def open_store(address: str, timeout: float | None = None) -> Backend:
    """Returns the backend for an address, without touching it. Raises ValueError for a URL that cannot be a store's.

    Its timeouts and retries fit into `timeout` seconds.
    """
    outage = min(LONGEST_OUTAGE, timeout / 2) if timeout else LONGEST_OUTAGE
    if not is_url(address):
        return Retrying(FolderBackend(address), outage, Clock())
    if is_registry(address):
        raise ValueError("a registry only carries a store; copy it to a folder or a bucket with `compilecache sync`")
    if address.startswith("cc://"):
        raise ValueError("cc:// is for `sync`; `ls`, `verify` and `purge` take --cache NAME -n NAMESPACE")
    if is_built_in(address):
        from compilecache.store.backends.built_in import BuiltInBackend

        return Retrying(BuiltInBackend(address), min(outage, _BUILT_IN_OUTAGE), Clock())
    from compilecache.store.backends.bucket import BucketBackend
    from compilecache.store.backends.bucket_access import Access

    return Retrying(BucketBackend(Access.parse(address), timeout, outage), outage, Clock())


def open_registry(address: str, pushes: bool = False) -> "RegistryBackend":
    """Returns the backend for an oci:// address, without touching it. Raises ValueError."""
    try:
        from compilecache.store.backends.registry import RegistryBackend
    except ModuleNotFoundError as error:
        raise ValueError(f"{error.name} is missing; in a clone, run `pip install '.[registry]'`") from None
    return RegistryBackend(address, pushes)
