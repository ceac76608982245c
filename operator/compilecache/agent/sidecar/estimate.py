"""How long a model without a probe has spent on compiling, judged by the times of its cache's files.

A compiler leaves a file every few seconds, and a warm one reads them. So the time is the sum of the short pauses
between those moments. What else the model does in such a pause counts in a cold pod and in a warm one, and cancels.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from compilecache.agent.sidecar.results import Fate, Survey

_LONGEST_PAUSE = 60.0
_START_UP = 900.0  # From the first such moment. What is compiled later did not hold up the start.


def compile_seconds(root: bytes, survey: Survey, loaded_at: int) -> float:
    """`loaded_at` is when the load ended, as a file's time."""
    moments = sorted(moment / 1e9 for moment in _moments(root, survey) if moment >= loaded_at)
    pauses = (later - earlier for earlier, later in pairwise(moments) if later - moments[0] <= _START_UP)
    return round(sum(pause for pause in pauses if pause <= _LONGEST_PAUSE), 1)


def _moments(root: bytes, survey: Survey) -> Iterator[int]:
    for result in survey.results:
        for entry in (entry for entry in result.unit.entries if entry.size):
            if result.fate != Fate.USED:
                yield entry.mtime
                continue
            with suppress(OSError):
                yield os.lstat(b"%s/%s" % (root, entry.path)).st_atime_ns
