"""The marker that identifies a store. Pods that see different ones do not share a store, whatever their claim says."""

import os
import re

from compilecache.protocol.outcomes import MAX_MARKERS
from compilecache.store.backends.interface import Backend

FOLDER = "marker"


def read(backend: Backend) -> tuple[str, ...]:
    """Returns the store's markers.

    It has several if its first savers came at once, and any one of them identifies it.
    """
    found = (re.fullmatch(rf"{FOLDER}/([0-9a-f]{{16}})", blob.name) for blob in backend.blobs(FOLDER))
    return tuple(sorted(match[1] for match in found if match)[:MAX_MARKERS])


def ensure(backend: Backend) -> tuple[str, ...]:
    if found := read(backend):
        return found
    backend.mark(f"{FOLDER}/{(own := os.urandom(8).hex())}")
    return (own,)
