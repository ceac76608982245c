"""Text from files, stores and pods, made safe to show."""

import os
from typing import TypeVar

import msgspec

T = TypeVar("T")


def printable(text: str, limit: int = 1000) -> str:
    """Returns one bounded line, with control characters and undecodable bytes spelled out."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


def shown(path: bytes) -> str:
    return printable(os.fsdecode(path), 200)


def read_text(path: str) -> str:
    """Returns a small file's text, or "" if it cannot be read, as is common under /proc."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def decoded(text: str | bytes, kind: type[T]) -> T | None:
    """Reads untrusted JSON as `kind`. Returns None if it is not one."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError):
        return None
