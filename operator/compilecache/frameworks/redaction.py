"""Keeps variables' values out of the store.

With each graph, torch pickles a script that reproduces it, for its debug logs alone. That script sets every
variable whose name holds TORCH, DYNAMO, INDUCTOR or TRITON, secrets included. From there we overwrite it with spaces,
up to the length that the pickle gives for it. So no value can end the script early, and the pickle stays valid.
"""

import re

from compilecache.frameworks.units import Entry

_OPENING = b"\nimport os\nos.environ['"
_FIRST_VARIABLE = re.compile(re.escape(_OPENING) + rb"[^']{0,200}?(?:TORCH|DYNAMO|INDUCTOR|TRITON)")
_LOOKS_BACK = 64 << 10  # For the start of the script.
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
        for match in _FIRST_VARIABLE.finditer(text) if _OPENING in text else ():
            start, end = match.end() - shift, _end_of_script(text, match.start()) - shift
            if blanked_to < start <= end:
                blanked_to = _blank(piece, start, end)
        self._left_to_blank = max(blanked_to - len(piece), 0)
        if offset + len(piece) < entry.size:
            self._tail = (self._tail + piece[-_LOOKS_BACK:])[-_LOOKS_BACK:]


def _end_of_script(text: bytes, opening: int) -> int:
    """Returns where the pickled string around an opening ends, or 0 if that is not torch's script.

    A string follows an X and its length in four bytes, of which the last is too small to be text.
    """
    begin = max(text.rfind(byte, max(opening - _LOOKS_BACK, 0), opening) for byte in range(ord("\t"))) + 1
    # Only the values of dynamic sizes come before the variables. A program's own source is left as it is.
    has_only_sizes = all(b" = " in line for line in text[begin:opening].splitlines() if line)
    if begin < 5 or text[begin - 5] != ord("X") or not has_only_sizes:
        return 0
    return begin + int.from_bytes(text[begin - 4 : begin], "little")


def _blank(piece: memoryview, start: int, end: int) -> int:
    """Returns `end`, which may lie beyond the piece."""
    piece[start:end] = b" " * len(piece[start:end])
    return end
