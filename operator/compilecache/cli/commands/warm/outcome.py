"""How one warm-up went."""

from typing import Literal

from msgspec import Struct

from compilecache.protocol.outcomes import ResultCount


class WarmUpError(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class CannotWarmError(WarmUpError):
    """The warm-up was refused, and no pod was started."""


class NotStartedError(WarmUpError):
    """The node's runtime could not start a container, which may pass."""


class WarmUpResult(Struct, frozen=True):
    status: Literal["warmed", "warm", "planned", "refused", "failed"]
    message: str
    workload: str = ""
    node_selector: dict[str, str] = {}
    keys: list[str] = []
    seconds: float = 0
    files: int = 0  # This and `bytes` count what was saved.
    bytes: int = 0
    counts: list[ResultCount] = []
    log: list[str] = []  # A failed container's last lines.
