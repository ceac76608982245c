"""The callbacks through which long work reports its progress."""

from collections.abc import Callable

Advance = Callable[[int], None]  # By so many bytes.
Progress = Callable[[str, int], Advance]  # Begins a step, with its name and its total.


def no_progress(step: str, total: int) -> Advance:
    return lambda size: None
