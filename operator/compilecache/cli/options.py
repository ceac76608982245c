"""A flag, and how it gets its value: as given, else from its COMPILECACHE_ variable, else by default."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from compilecache.support.values import UsageError, switch, value_of, variable_for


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
    only_with: str = ""  # A flag without which it would be ignored.
    instead_of: str = ""  # A flag that may not be given with it.

    @property
    def dest(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")

    def value(self, given: Any) -> object:
        variable = variable_for(self.dest) if self.from_variable and self.name.startswith("--") else ""
        if self.required and given is None and not os.environ.get(variable):
            raise UsageError(f"{self.name} is required" + (f", or {variable}" if variable else ""))
        value = value_of(self.name, given, self.convert, variable, self.many)
        if value is None and self.default:
            return value_of(self.name, self.default(), self.convert, variable, self.many)
        return value


def resolved(flags: Sequence[Flag], given: Mapping[str, object]) -> Namespace:
    present = {flag.name for flag in flags if given.get(flag.dest) is not None}
    for flag in (flag for flag in flags if {flag.name, flag.instead_of} <= present):
        raise UsageError(f"give {flag.name} or {flag.instead_of}, not both")
    for flag in (flag for flag in flags if flag.name in present and flag.only_with not in ("", *present)):
        raise UsageError(f"{flag.name} goes only with {flag.only_with}")
    return Namespace(**{flag.dest: flag.value(given.get(flag.dest)) for flag in flags})
