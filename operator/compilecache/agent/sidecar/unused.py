"""Notices a model that compiles elsewhere than in our folders, as when a library unsets one of our variables."""

from compilecache.engine.root import CacheRoot
from compilecache.engine.root.clear import in_inductors_defaults
from compilecache.frameworks import hidden_inputs
from compilecache.frameworks.scan import LocalUnit

_INDUCTORS_OWN = (b"/fxgraph", b"/aotautograd")
_WITH_INDUCTOR = ("inductor", "vllm", "sglang")


def unused_folders(root: CacheRoot, units: list[LocalUnit]) -> str:
    """Says which of our folders the model has passed by, or returns "". `units` are those that hold files."""
    if not any(unit.framework in _WITH_INDUCTOR for unit in units):
        kernels = (unit for unit in units if unit.framework == "triton" and unit.rule.is_result)
        has_compiled = any(path.endswith(_INDUCTORS_OWN) for path in in_inductors_defaults(root))
        if has_compiled or any(map(hidden_inputs.is_inductors, kernels)):
            return "torch.compile is not cached, since something in the model changes TORCHINDUCTOR_CACHE_DIR"
    return "" if units else "nothing is cached, since the model has written nothing to any of our folders"
