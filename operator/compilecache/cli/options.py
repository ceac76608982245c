"""How an option gets its value: as given, else from its COMPILECACHE_ variable, else by default."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class UsageError(Exception):
    pass


def switch(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{text!r} is neither true nor false")
    return _TRUTH[text.lower()]


class Flag(Struct, frozen=True):
    name: str  # Without dashes, it is positional.
    help: str
    convert: Callable[[str], object] = switch  # Raises ValueError.
    metavar: str | None = None
    default: Callable[[], str] | None = None
    required: bool = False
    many: bool = False  # It may be repeated, and its variable takes commas.
    bare: str | None = None  # Its value if it is given without one.
    short: str = ""
    from_variable: bool = True

    @property
    def dest(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")

    def value(self, given: Any) -> object:
        source, variable = self.name, f"COMPILECACHE_{self.dest.upper()}"
        if given is None and self.from_variable and self.name.startswith("--") and (text := os.environ.get(variable)):
            source, given = variable, text.split(",") if self.many else text
        if given is None and self.required:
            raise UsageError(f"{self.name} is required" + (f", or {variable}" if self.from_variable else ""))
        try:
            given = os.fsdecode(given) if isinstance(given, bytes | os.PathLike) else given
            if self.many:
                return [self.convert(str(item)) for item in ([given] if isinstance(given, str) else given or ())]
            given = self.default() if given is None and self.default else given
            return None if given is None else self.convert(str(given))
        except ValueError as error:
            raise UsageError(f"{source}: {error}") from None


def settled(flags: Iterable[Flag], given: Mapping[str, object]) -> Namespace:
    values = {flag.dest: flag.value(given.get(flag.dest)) for flag in flags}
    if unknown := given.keys() - values.keys():
        raise UsageError(f"there is no option {min(unknown)}")
    return Namespace(**values)
