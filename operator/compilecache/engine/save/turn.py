"""Whether a saver uploads now, while others may be uploading the same."""

from enum import Enum, auto

from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.save.publishing import OnContention
from compilecache.store.intents import HONOURED_FOR, Intent

_WORTH_A_LOOK = 256 << 10
_COPIES_OF_A_LAST_SAVE = 3  # Any of those savers may run out of time.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Turn(Enum):
    NOW = auto()  # Upload.
    LATER = auto()  # Leave it to the others.
    LOOK_AGAIN = auto()  # The store has changed.


def await_turn(
    cache: Cache, intent: Intent, size: int, on_contention: OnContention, deadline: Deadline, may_look_again: bool
) -> Turn:
    started, pause, timeout = cache.clock.monotonic(), _FIRST_PAUSE, min(HONOURED_FOR, deadline.remaining / 2)
    while size >= _WORTH_A_LOOK:
        queue = intent.queue(waited := cache.clock.monotonic() - started)
        if queue.has_new_layers and may_look_again:
            return Turn.LOOK_AGAIN
        if on_contention == OnContention.PROCEED:
            return Turn.LATER if queue.ahead_with_the_same >= _COPIES_OF_A_LAST_SAVE else Turn.NOW
        if not queue.ahead or waited >= timeout:
            break
        if on_contention == OnContention.DEFER:
            return Turn.LATER
        cache.clock.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return Turn.NOW
