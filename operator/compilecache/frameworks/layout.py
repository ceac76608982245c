"""The language in which a framework describes its folder.

Patterns are relative to that folder. `*` and `?` stay within a name, `**/` stands for any number of folders, and a
final `/` means a folder. In a unit's pattern, paths that differ only in a `{a,b}` part belong to one unit.
"""

import os
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import count

from msgspec import Struct, structs

from compilecache.frameworks.patterns import any_of, regex_of
from compilecache.frameworks.units import Unit

WholeCheck = Callable[[bytes, Unit], bool]  # Takes the cache root.
HiddenInputs = Callable[[Unit], tuple[str, ...]]  # Returns patterns for the names of key factors.


class Reuse(IntEnum):
    """How far a unit may be inherited. That is safe only as far as its name covers its inputs."""

    EXACT_KEY = 0
    SAME_IMAGE = 1
    ANY_IMAGE = 2  # Its name covers the versions of the tools too.


class UnitRule(Struct, frozen=True):
    pattern: str
    whole: WholeCheck | None = None  # Without one, a unit is saved only when nothing is writing to it.
    unless: bytes = b""  # A regex for paths that the pattern matches, and that are no such unit.
    write_once: bool = False  # Its name decides its content, so no later version replaces a stored one.
    reuse: Reuse = Reuse.EXACT_KEY
    graph: bool = False  # Its name leaves out what its operators do, so `reuse` holds only if the user says so.
    hidden_inputs: HiddenInputs | None = None  # Factors that may shape it, and that its name leaves out.
    reads_globals: Callable[[Unit], bool] | None = None  # Whether any Python value may shape it, and not its name.
    is_result: bool = False  # The result of one compile, which a hit reads.
    outputs: tuple[str, ...] = ()  # If only some of its files are that result: parts of their paths.
    tuned_by_all_ranks: bool = False  # A group writes it together, and must load it together.
    reconciled: str = ""  # A regex for the names of such units that the engine compares between ranks before use.
    written_by_one_rank: bool = False  # For all of its group, each of which must find it.
    is_of_a_known_framework: bool = True

    @property
    def may_hold_variables(self) -> bool:
        """Whether it is worth searching for them. What is named by its content is a kernel, and most of a cache."""
        return not self.write_once


ANY_FILE = UnitRule("*")

Owner = tuple[bytes, UnitRule]  # A unit's name, and the rule that gave it.


class Companion(Struct, frozen=True):
    """A rule by which paths that match `pattern` join the unit of `owner`, whose wildcards stand for the same text."""

    pattern: str
    owner: str


class Layout(Struct, frozen=True):
    """How a folder divides into units.

    The first matching rule wins, and a file that no rule names is a unit of its own.
    """

    never: tuple[str, ...] = ()
    units: tuple[UnitRule, ...] = ()
    only: str = ""  # If set, the one folder that is looked at.
    companions: tuple[Companion, ...] = ()
    placeholder_size: int = -1  # Files of this size are not part of the cache.

    def under(self, folder: str) -> "Layout":
        """This layout, as it is when another framework keeps it in a subfolder."""
        return Layout(
            never=tuple(folder + pattern for pattern in self.never),
            units=tuple(structs.replace(rule, pattern=folder + rule.pattern) for rule in self.units),
            companions=tuple(Companion(folder + each.pattern, folder + each.owner) for each in self.companions),
        )

    def __add__(self, other: "Layout") -> "Layout":
        return Layout(
            never=self.never + other.never,
            units=self.units + other.units,
            only=self.only or other.only,
            companions=self.companions + other.companions,
            placeholder_size=max(self.placeholder_size, other.placeholder_size),
        )


class Matcher:
    """A layout compiled for one top-level folder. It takes paths from the root, with a final `/` on folders."""

    def __init__(self, folder: bytes, layout: Layout, exclude: Sequence[str]) -> None:
        prefix, self.placeholder_size = re.escape(folder), layout.placeholder_size
        never = [prefix + regex_of(pattern) for pattern in layout.never if not pattern.startswith("**/")]
        # Patterns for a name at any depth are tried on the name alone, which is several times quicker.
        names = [regex_of(pattern[3:]) for pattern in layout.never if pattern.startswith("**/")]
        self._never_path = any_of(never, [pattern.lstrip("/") for pattern in exclude if "/" in pattern.rstrip("/")])
        self._never_name = any_of(names, [pattern for pattern in exclude if "/" not in pattern.rstrip("/")])
        self._only = [re.compile(regex_of(part)) for part in layout.only.split("/") if part]
        rules = [(re.compile(prefix + regex_of(rule.pattern), re.S), rule) for rule in layout.units]
        self._folder_rules = [pair for pair in rules if pair[1].pattern[-1:] in ("/", "")]
        self._file_rules = [pair for pair in rules if pair not in self._folder_rules]
        self._companions = [_substitution(folder, companion) for companion in layout.companions]
        self._companion_endings = tuple(os.fsencode(c.pattern.rpartition("*")[2]) for c in layout.companions)

    def skips(self, path: bytes, name: bytes) -> bool:
        if self._only and (depth := path.rstrip(b"/").count(b"/") - 1) < len(self._only):
            return not (name.endswith(b"/") and self._only[depth].fullmatch(name[:-1]))
        return bool(self._never_name(name) or self._never_path(path))

    def unit_of(self, path: bytes, outer: Owner | None = None) -> Owner | None:
        """Returns the unit that a path belongs to, or None if no rule names it.

        `outer` is that of the folder above, if any.
        """
        if path.endswith(self._companion_endings) and (path.endswith(b"/") or not outer):
            for regex, template in self._companions:
                if match := regex.fullmatch(path):
                    owner = match.expand(template)
                    return self._by_rule(owner) or (owner, ANY_FILE)
        return outer or self._by_rule(path)

    def _by_rule(self, path: bytes) -> Owner | None:
        for regex, rule in self._folder_rules if path.endswith(b"/") else self._file_rules:
            if (match := regex.fullmatch(path)) and not (rule.unless and re.search(rule.unless, path)):
                if regex.groups:
                    path = path[: match.start(1)] + b"{}" + path[match.end(1) :]
                return path, rule
        return None


def _substitution(folder: bytes, companion: Companion) -> tuple[re.Pattern[bytes], bytes]:
    """Returns a regex that captures each wildcard of the pattern, and a template for the owner's path."""
    parts = re.split(r"(\*+)", companion.pattern)
    regex = b"".join(b"(%s)" % regex_of(part) if "*" in part else regex_of(part) for part in parts)
    groups = count(2)
    template = re.sub(r"\*+", lambda _: rf"\g<{next(groups)}>", companion.owner)
    return re.compile(b"(%s)%s" % (re.escape(folder), regex), re.S), rb"\g<1>" + os.fsencode(template)
