"""Results go to stdout, and everything else to stderr. Any text may have come from a store."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from compilecache.protocol.outcomes import Result
from compilecache.support.text import printable


def say(message: str) -> None:
    with suppress(OSError):  # A closed stderr must not stop a save.
        os.write(2, f"compilecache: {printable(message)}\n".encode(errors="backslashreplace"))


def finish(result: Result, as_json: bool, **more: object) -> int:
    """Prints the result, and returns the exit status. `more` is for JSON alone."""
    if as_json:
        text = msgspec.json.encode(msgspec.structs.asdict(result) | more).decode()
        if not text.isascii():  # Some terminals obey control characters that JSON leaves as they are.
            import json

            text = json.dumps(json.loads(text))
        print(text)
    elif result.status == "error":
        say(result.describe())
    else:
        print(printable(result.describe()))
    return int(result.status == "error")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], folds: bool = True) -> None:
    """Prints a table. With `folds`, the last column folds to fit a terminal. Otherwise each row is one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False)
    for title in header:
        drawn.add_column(title, no_wrap=title != header[-1], overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(str(cell), 4000)) for cell in row))
    console = Console(width=None if folds and sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(drawn)
    for line in captured.get().splitlines() if drawn.rows else ():
        print(line.rstrip())
