"""What we do for as long as a local process may compile into a cache root."""

from collections.abc import Iterator
from contextlib import contextmanager

from compilecache.agent import ownership, relocation
from compilecache.agent.cache import Cache


@contextmanager
def beside_compilers(cache: Cache) -> Iterator[None]:
    """Enter it after the load. It keeps other keys out, and brings vLLM its kernels."""
    with ownership.held(cache):
        stopped = relocation.start(cache)
        try:
            yield
        finally:
            stopped.set()
