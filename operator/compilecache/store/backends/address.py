"""Where a store is: a folder's path, or a bucket's URL."""

import re

from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import Backend


def is_url(address: str) -> bool:
    return bool(re.match(r"\w+://", address))


def open_store(address: str, patience: float | None = None) -> Backend:
    """Touches nothing yet. Raises ValueError for a URL that cannot be a store's.

    A bucket fits its timeouts and retries into `patience` seconds.
    """
    if not is_url(address):
        return FolderBackend(address)
    from compilecache.store.backends.bucket import BucketBackend
    from compilecache.store.backends.bucket_access import Access

    return BucketBackend(Access.parse(address), patience)
