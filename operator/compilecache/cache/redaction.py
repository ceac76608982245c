"""Keeps variables' values out of the store.

With each graph, torch pickles a script that reproduces it, for its debug logs alone. That script begins by setting
every variable whose name holds TORCH, DYNAMO, INDUCTOR or TRITON, secrets included. We overwrite it with spaces, up to
the length that the pickle gives for it. So no value can end the script early, and the pickle stays valid.
"""

import re

from compilecache.cache.units import Entry

_OPENING = b"\nimport os\nos.environ['"
# Looking behind lets the search skip ahead to the opening. X is pickle's code for a string, and its length follows.
_SCRIPT = re.compile(
    rb"%s(?<=X(?P<length>....)%s)[^']{0,200}?(?:TORCH|DYNAMO|INDUCTOR|TRITON)" % ((re.escape(_OPENING),) * 2), re.S
)
_LONGEST_MATCH = 256
_SCRIPT_AS_A_FILE = b"/fx_graph_runnable.py"  # Under TORCH_COMPILE_DEBUG.


class Redactor:
    """Takes the pieces of one file after another, in order."""

    def __init__(self) -> None:
        self._tail = b""  # Of the pieces so far, since a match may begin there.
        self._left_to_blank = 0

    def redact(self, entry: Entry, offset: int, piece: memoryview) -> None:
        """Changes the piece in place. `offset` is where it lies in its file."""
        if not offset:
            self._tail, self._left_to_blank = b"", entry.size if entry.path.endswith(_SCRIPT_AS_A_FILE) else 0
        blanked_to = _blank(piece, 0, self._left_to_blank)
        text, shift = self._tail + piece, len(self._tail)
        for match in _SCRIPT.finditer(text) if _OPENING in text else ():
            start = match.end() - shift
            end = match.start() - shift + int.from_bytes(match["length"], "little")
            if blanked_to < start <= end:
                blanked_to = _blank(piece, start, end)
        self._left_to_blank = max(blanked_to - len(piece), 0)
        self._tail = (self._tail + piece[-_LONGEST_MATCH:])[-_LONGEST_MATCH:]


def _blank(piece: memoryview, start: int, end: int) -> int:
    """Returns `end`, which may lie beyond the piece."""
    piece[start:end] = b" " * len(piece[start:end])
    return end
