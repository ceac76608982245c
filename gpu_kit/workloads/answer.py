"""How a workload tells the kit what it did."""

import json
import os
import time
from collections.abc import Iterable

DEVICE = os.environ["DEVICE"]


def answer(output: Iterable[float], *, hits: int, builds: int, at: float = 0, note: str = "") -> None:
    """`at` is the time of the first result, if that was not just now."""
    said = {"at": at or time.time(), "output": list(map(float, output)), "hits": hits, "builds": builds, "note": note}
    with open(os.environ["ANSWER"], "w") as file:
        json.dump(said, file, allow_nan=False)
