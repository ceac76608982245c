"""What is known of one CompileCache's surroundings."""

from msgspec import Struct, field

from compilecache.api.status import Problem
from compilecache.injection.summary import Pod


class Facts(Struct):
    pods: list[Pod] = field(default_factory=list)
    claim_problem: Problem | None = None
    claim_phase: str = "Bound"  # Or "Pending", or "WaitForFirstConsumer".
    stuck: Problem | None = None
    missed_workloads: list[str] = field(default_factory=list)
