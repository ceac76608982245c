"""What the loader and the sidecar find in their container, and what they leave there."""

import os
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from compilecache.agent import proxy
from compilecache.api import names
from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot
from compilecache.keys.key import key_here
from compilecache.keys.rank import rank_factors
from compilecache.migrations import former_key
from compilecache.protocol.outcomes import Result
from compilecache.protocol.pod_config import PodConfig, config_text
from compilecache.store.backends.address import open_store
from compilecache.support.container import memory_limit
from compilecache.support.disk import modified_at
from compilecache.support.heap import share_one_heap
from compilecache.support.text import decoded, read_text

Log = Callable[[str, msgspec.Struct], None]

_LOADED = "loaded"
_LOAD_RESULT = f"{names.STATE}/{_LOADED}"
_SPARE_MEMORY = 32 << 20  # For code, the kernel's own use, and the processes beside this one.


def set_up(*, until_the_end: bool) -> tuple[PodConfig, Cache]:
    _fail_before_the_oom_killer()
    share_one_heap()
    config = msgspec.json.decode(config_text(os.environ), type=PodConfig)
    os.environ["TOKIO_WORKER_THREADS"] = "2"  # obstore would start one for each of the node's cores.
    os.environ.update(proxy.variables(os.environ, config.store))
    return config, cache_of(config, _labels(), config.grace_period if until_the_end else config.load_timeout)


def cache_of(config: PodConfig, labels: dict[str, str], request_timeout: float) -> Cache:
    former = {name: value for name, value in (config.factors | config.former_factors).items() if value is not None}
    former |= former_key.rank_factors(labels, config.former_rank_labels)
    factors = config.factors | rank_factors(labels, config)
    return Cache(
        open_store(config.store, request_timeout),
        CacheRoot(names.ROOT, config.extra_units),
        key_here(factors, names.ROOT),
        config,
        former_key=former_key.key(former, names.ROOT),
        earlier_factors=config.earlier_factors,
    )


def _fail_before_the_oom_killer() -> None:
    """Limits our memory to just below the container's. A MemoryError is a cold start, but an OOM kill is no start."""
    threading.stack_size(1 << 20)  # Stacks count in full against the limit.
    if limit := memory_limit():
        allowed = int((limit - _SPARE_MEMORY) * 0.9)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))


def _labels() -> dict[str, str]:
    lines = (line.partition("=") for line in read_text(f"{names.POD_MOUNT}/labels").splitlines())
    return {name: value.strip('"') for name, _, value in lines}


def log(what: str, details: msgspec.Struct) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), msgspec.json.encode({"event": what, **msgspec.structs.asdict(details)}) + b"\n")


def write_load_result(result: Result) -> None:
    with suppress(OSError):
        os.makedirs(names.STATE, exist_ok=True)
        with open(_LOAD_RESULT, "wb") as file:
            file.write(msgspec.json.encode(result))


def load_result() -> Result | None:
    return decoded(read_text(_LOAD_RESULT), Result)


def loaded_at(cache: Cache) -> int:
    """Returns when the load ended, in nanoseconds by the clock of the root's files."""
    return modified_at(os.path.join(cache.root.state, _LOADED.encode()))


def write_termination_message(message: msgspec.Struct) -> None:
    """Leaves a result in the pod's status, where the operator finds it even if it is down now."""
    with suppress(OSError), open(names.TERMINATION_LOG, "wb") as file:
        file.write(msgspec.json.encode(message))
