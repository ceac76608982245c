"""Where a store is: a folder's path, or a bucket's URL."""

import re

from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import Backend
from compilecache.store.backends.retry import LONGEST_OUTAGE, Retrying
from compilecache.support.clock import Clock


def is_url(address: str) -> bool:
    return bool(re.match(r"\w+://", address))


def open_store(address: str, patience: float | None = None) -> Backend:
    """Touches nothing yet. Raises ValueError for a URL that cannot be a store's.

    Its timeouts and retries fit into `patience` seconds.
    """
    outage = min(LONGEST_OUTAGE, patience / 2) if patience else LONGEST_OUTAGE
    if not is_url(address):
        return Retrying(FolderBackend(address), outage, Clock())
    from compilecache.store.backends.bucket import BucketBackend
    from compilecache.store.backends.bucket_access import Access

    return Retrying(BucketBackend(Access.parse(address), patience, outage), outage, Clock())
