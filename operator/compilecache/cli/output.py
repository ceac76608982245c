"""Results go to stdout, and everything else to stderr."""

import sys
from contextlib import suppress

import msgspec

from compilecache.api.outcomes import Result
from compilecache.support.text import printable


def say(message: str) -> None:
    with suppress(OSError):  # A closed stderr must not stop a save.
        print(f"compilecache: {printable(message)}", file=sys.stderr, flush=True)


def describe(result: Result) -> str:
    return f"{result.reason or result.status}: {result.message} ({result.seconds:.2f}s)"


def finish(result: Result, as_json: bool) -> int:
    """Prints the result, and returns the exit status."""
    if as_json:
        print(msgspec.json.encode(result).decode())
    elif result.status == "error":
        say(describe(result))
    else:
        print(describe(result))
    return int(result.status == "error")
