"""The language in which a framework describes its folder.

Patterns are relative to that folder. `*` and `?` stay within a name, `**/` stands for any number of folders, and a
final `/` means a folder. In a unit's pattern, paths that differ only in a `{a,b}` part belong to one unit.
"""

import os
import re
from collections.abc import Callable, Iterable
from enum import IntEnum

from msgspec import Struct, structs

from compilecache.cache.units import Unit

WholeCheck = Callable[[bytes, Unit], bool]  # Takes the cache root.


class Reuse(IntEnum):
    """Where a unit is valid. Beyond its own key, that takes a name which covers all of its inputs."""

    EXACT_KEY = 0
    SAME_IMAGE = 1
    ANY_IMAGE = 2  # Its name covers the versions of the tools too.


class UnitRule(Struct, frozen=True):
    pattern: str
    whole: WholeCheck | None = None
    write_once: bool = False  # Rewritten on every hit, which is no reason to save it again.
    reuse: Reuse = Reuse.EXACT_KEY
    product: bool = False  # The result of one compile, which a hit reads.
    by_agreement: bool = False  # Tuned by all ranks of a group together.


ANY_FILE = UnitRule("*")


class Layout(Struct, frozen=True):
    """Every file that no rule names is a unit of its own. The first matching rule wins."""

    never: tuple[str, ...] = ()
    units: tuple[UnitRule, ...] = ()
    only: str = ""  # If set, the one folder that is looked at.

    def under(self, folder: str) -> "Layout":
        """This layout, as it is when another framework keeps it in a subfolder."""
        return Layout(
            never=tuple(folder + pattern for pattern in self.never),
            units=tuple(structs.replace(rule, pattern=folder + rule.pattern) for rule in self.units),
        )

    def __add__(self, other: "Layout") -> "Layout":
        return Layout(self.never + other.never, self.units + other.units, self.only or other.only)


class Matcher:
    """A layout compiled for one top-level folder. It takes paths from the root, with a final `/` on folders."""

    def __init__(self, folder: bytes, layout: Layout, exclude: Iterable[str]) -> None:
        prefix = re.escape(folder)
        never = [prefix + _regex(pattern) for pattern in layout.never if not pattern.startswith("**/")]
        never += [_regex(pattern.lstrip("/")) for pattern in exclude if "/" in pattern.rstrip("/")]
        # Patterns for a name at any depth are tried on the name alone, which is several times quicker.
        names = [_regex(pattern[3:]) for pattern in layout.never if pattern.startswith("**/")]
        names += [_regex(pattern) for pattern in exclude if "/" not in pattern.rstrip("/")]
        self._never_path, self._never_name = _any_of(never), _any_of(names)
        self._only = [re.compile(_regex(part)) for part in layout.only.split("/") if part]
        rules = [(re.compile(prefix + _regex(rule.pattern), re.S), rule) for rule in layout.units]
        self._folder_rules = [pair for pair in rules if pair[1].pattern[-1:] in ("/", "")]
        self._file_rules = [pair for pair in rules if pair not in self._folder_rules]

    def skips(self, path: bytes, name: bytes) -> bool:
        if self._only and (depth := path.rstrip(b"/").count(b"/") - 1) < len(self._only):
            return not (name.endswith(b"/") and self._only[depth].fullmatch(name[:-1]))
        return bool(self._never_name(name) or self._never_path(path))

    def unit_of(self, path: bytes) -> tuple[bytes, UnitRule] | None:
        for regex, rule in self._folder_rules if path.endswith(b"/") else self._file_rules:
            if match := regex.fullmatch(path):
                if regex.groups:
                    path = path[: match.start(1)] + b"{}" + path[match.end(1) :]
                return path, rule
        return None


def _any_of(regexes: list[bytes]) -> Callable[[bytes], object]:
    return re.compile(b"(?:%s)/?" % b"|".join(regexes), re.S).fullmatch if regexes else lambda _: False


def _regex(pattern: str) -> bytes:
    wildcards = {b"**/": b"(?:.*/)?", b"**": b".*", b"*": b"[^/]*", b"?": b"[^/]"}
    regex = b""
    for token in re.split(rb"(\*\*/?|\*|\?|\{[^{}]*\})", os.fsencode(pattern)):
        if token.startswith(b"{") and token.endswith(b"}"):
            regex += b"(%s)" % b"|".join(map(re.escape, token[1:-1].split(b",")))
        else:
            regex += wildcards.get(token) or re.escape(token)
    return regex
