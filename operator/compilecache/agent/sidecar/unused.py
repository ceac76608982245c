"""Notices a model that compiles elsewhere than in our folders, as when a library unsets one of our variables."""

import re

from compilecache.engine.cache import Cache
from compilecache.engine.root.clear import in_inductors_defaults
from compilecache.frameworks import hidden_inputs
from compilecache.frameworks.declarations import BYTECODE, TEMP
from compilecache.frameworks.scan import LocalUnit
from compilecache.protocol.pod_config import PodConfig

_INDUCTORS_OWN = (b"/fxgraph", b"/aotautograd")
_INDUCTORS_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
# Such a rank compiles nothing, and rightly so.
_ONLY_DIRECTS = re.compile("=(launcher|head|coordinator|submitter|[^,]*initializer)", re.I)
_WITH_INDUCTOR = ("inductor", "vllm", "sglang")


def unused_folders(config: PodConfig, cache: Cache, units: list[LocalUnit]) -> str:
    """Says which of our folders the model has passed by, or returns "". `units` are those that hold files."""
    units = [unit for unit in units if unit.framework not in (BYTECODE.name, TEMP.name)]
    if _INDUCTORS_VARIABLE in config.added_variables and not any(unit.framework in _WITH_INDUCTOR for unit in units):
        kernels = (unit for unit in units if unit.framework == "triton" and unit.rule.is_result)
        has_compiled = any(path.endswith(_INDUCTORS_OWN) for path in in_inductors_defaults(cache.root))
        if has_compiled or any(map(hidden_inputs.is_inductors, kernels)):
            return f"torch.compile is not cached, since something in the model changes {_INDUCTORS_VARIABLE}"
    if units or _ONLY_DIRECTS.search(cache.key.factors.get("rank", "")):
        return ""
    return "nothing is cached, since the model has written nothing to any of our folders"
