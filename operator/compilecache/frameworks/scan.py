"""Reads a cache root's listing into units. No file is opened."""

import math
import os
import stat
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct, field

from compilecache.frameworks.declarations import GENERAL, ExtraUnits, layout_of
from compilecache.frameworks.layout import ANY_FILE, Matcher, Owner, UnitRule
from compilecache.frameworks.units import STATE_FOLDER, Entry, Unit, link_stays_inside

_PATH = attrgetter("path")


class LocalUnit(Unit, gc=False):
    rule: UnitRule

    def quiet_for(self, now: float) -> float:
        """Returns the seconds since the last write. A time far in the future is no recent write either."""
        return min((abs(now - entry.mtime / 1e9) for entry in self.entries), default=math.inf)

    def was_read(self, root: bytes) -> bool:
        """Whether it was read since a load set its access times to its mtimes. Never true on a noatime mount."""
        try:
            return any(os.lstat(b"%s/%s" % (root, e.path)).st_atime_ns != e.mtime for e in self.entries if e.size)
        except OSError:
            return False

    def outputs(self) -> list[Entry]:
        """Returns the files that a compile has produced. Empty for a unit that is not such a result."""
        parts = [part.encode() for part in self.rule.outputs] or [b""]
        return [e for e in self.entries if self.rule.is_result and e.size and any(part in e.path for part in parts)]


class Tree(Struct):
    units: dict[bytes, LocalUnit] = field(default_factory=dict)
    folders: dict[bytes, Entry] = field(default_factory=dict)
    unreadable: list[bytes] = field(default_factory=list)

    def has_begun(self, name: bytes) -> bool:
        """Whether a compiler has begun a unit. An empty folder counts, unless it is a whole cache's, which we make."""
        unit = self.units.get(name)
        return unit is not None and (bool(unit.files) or name.count(b"/") > 1)


def scan(root: bytes, exclude: Sequence[str] = (), extras: ExtraUnits = ()) -> Tree:
    scanner = _Scanner(root)
    general = _matcher(b"", tuple(exclude), extras)
    leaves, folders = scanner.children(b"", general)
    for leaf in leaves:
        if leaf.path != STATE_FOLDER:
            scanner.add([leaf], general.unit_of(leaf.path) or (leaf.path, ANY_FILE))
    for top in folders:
        if top.path != STATE_FOLDER:
            scanner.visit(top, _matcher(top.path, tuple(exclude), extras))
    for unit in scanner.tree.units.values():
        unit.entries.sort(key=_PATH)
    return scanner.tree


@lru_cache(maxsize=64)  # A sidecar scans every second, and making one takes longer than scanning a small root.
def _matcher(top: bytes, exclude: tuple[str, ...], extras: ExtraUnits) -> Matcher:
    return Matcher(top + b"/", layout_of(os.fsdecode(top), extras), exclude) if top else Matcher(b"", GENERAL, exclude)


class _Scanner:
    def __init__(self, root: bytes) -> None:
        self.root = root
        self.tree = Tree()

    def visit(self, top: Entry, matcher: Matcher) -> None:
        # A stack and not recursion, so that no depth of folders is too much.
        pending: list[tuple[Entry, Owner | None]] = [(top, None)]
        while pending:
            entry, owner = pending.pop()
            folder = entry.path + b"/"
            owner = matcher.unit_of(folder, owner)
            self.tree.folders[entry.path] = entry
            leaves, folders = self.children(folder, matcher)
            pending += [(child, owner) for child in folders]
            if not leaves and not folders and matcher.placeholder_size < 0:
                self.add([entry], owner or (folder, ANY_FILE))
            elif owner:
                self.add(leaves, owner)
            else:
                for leaf in leaves:
                    self.add([leaf], matcher.unit_of(leaf.path) or (leaf.path, ANY_FILE))

    def add(self, entries: list[Entry], owner: Owner) -> None:
        name, rule = owner
        if unit := self.tree.units.get(name):
            unit.entries += entries
        elif entries:
            self.tree.units[name] = LocalUnit(name, entries, rule)

    def children(self, folder: bytes, matcher: Matcher) -> tuple[list[Entry], list[Entry]]:
        """Returns a folder's files and links, and its subfolders."""
        leaves: list[Entry] = []
        folders: list[Entry] = []
        try:
            with os.scandir(b"%s/%s" % (self.root, folder)) as listing:
                for item in listing:
                    path, is_folder = folder + item.name, item.is_dir(follow_symlinks=False)
                    if matcher.skips(path + b"/", item.name + b"/") if is_folder else matcher.skips(path, item.name):
                        continue
                    if (entry := self._entry(path, item)) and entry.size != matcher.placeholder_size:
                        (folders if stat.S_ISDIR(entry.mode) else leaves).append(entry)
        except (FileNotFoundError, NotADirectoryError):
            pass  # Compilers remove folders as they go.
        except OSError:
            self.tree.unreadable.append(folder)
        return leaves, folders

    def _entry(self, path: bytes, item: "os.DirEntry[bytes]") -> Entry | None:
        try:
            info = item.stat(follow_symlinks=False)
            if stat.S_ISREG(info.st_mode):
                return Entry(path, info.st_mode, info.st_mtime_ns, info.st_size)
            if stat.S_ISDIR(info.st_mode):
                return Entry(path, info.st_mode, info.st_mtime_ns)
            if stat.S_ISLNK(info.st_mode):
                link = Entry(path, info.st_mode, info.st_mtime_ns, target=os.readlink(item.path))
                return link if link_stays_inside(link, self.root) else None
        except FileNotFoundError:
            pass
        return None
