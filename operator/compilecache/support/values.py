"""How a setting gets its value: as given, or else from its COMPILECACHE_ variable."""

import os
from collections.abc import Callable
from typing import Any

_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class UsageError(Exception):
    """A flag, keyword or variable is wrong."""


class InputError(Exception):
    """A file that the user has given cannot be used."""


def switch(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{text!r} is neither true nor false")
    return _TRUTH[text.lower()]


def variable_for(name: str) -> str:
    return f"COMPILECACHE_{name.upper()}"


def value_of(title: str, given: Any, convert: Callable[[str], object], variable: str, many: bool) -> object:
    """Returns a setting's value, or None if it has none.

    An error names the variable that it came from, or else `title`.
    """
    if given is None and (text := os.environ.get(variable)):
        title, given = variable, text.split(",") if many else text
    given = os.fsdecode(given) if isinstance(given, bytes | os.PathLike) else given
    try:
        if many:
            return [convert(str(item)) for item in ([given] if isinstance(given, str) else given or ())]
        return None if given is None else convert(str(given))
    except ValueError as error:
        raise UsageError(f"{title}: {error}") from None
