"""Reads a cache root's listing into units. No file is opened."""

import os
import stat
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct, field

from compilecache.cache.frameworks import GENERAL, layout_of
from compilecache.cache.layout import Matcher, UnitRule
from compilecache.cache.units import STATE_FOLDER, Entry, Unit, link_stays_inside

_ANY_FILE = UnitRule("*")


class LocalUnit(Unit, gc=False):
    rule: UnitRule


class Tree(Struct):
    units: dict[bytes, LocalUnit] = field(default_factory=dict)
    folders: dict[bytes, Entry] = field(default_factory=dict)
    unreadable: list[bytes] = field(default_factory=list)


def scan(root: bytes, exclude: Sequence[str] = ()) -> Tree:
    scanner = _Scanner(root)
    general = Matcher(b"", GENERAL, exclude)
    for entry in scanner.children(b"", general):
        if entry.path == STATE_FOLDER:
            continue
        is_folder = stat.S_ISDIR(entry.mode)
        own = Matcher(entry.path + b"/", layout_of(os.fsdecode(entry.path)), exclude) if is_folder else general
        scanner.visit(entry, own)
    for unit in scanner.tree.units.values():
        unit.entries.sort(key=attrgetter("path"))
    return scanner.tree


class _Scanner:
    def __init__(self, root: bytes) -> None:
        self.root = root
        self.tree = Tree()

    def visit(self, top: Entry, matcher: Matcher) -> None:
        # A stack and not recursion, so that no depth of folders is too much.
        pending: list[tuple[Entry, tuple[bytes, UnitRule] | None]] = [(top, None)]
        while pending:
            entry, owner = pending.pop()
            if not stat.S_ISDIR(entry.mode):
                self._add(entry, owner or matcher.unit_of(entry.path) or (entry.path, _ANY_FILE))
                continue
            folder = entry.path + b"/"
            owner = owner or matcher.unit_of(folder)
            self.tree.folders[entry.path] = entry
            children = [(child, owner) for child in self.children(folder, matcher)]
            if not children:
                self._add(entry, owner or (folder, _ANY_FILE))
            pending += children

    def _add(self, entry: Entry, owner: tuple[bytes, UnitRule]) -> None:
        name, rule = owner
        if unit := self.tree.units.get(name):
            unit.entries.append(entry)
        else:
            self.tree.units[name] = LocalUnit(name, [entry], rule)

    def children(self, folder: bytes, matcher: Matcher) -> Iterator[Entry]:
        try:
            with os.scandir(b"%s/%s" % (self.root, folder)) as listing:
                for item in listing:
                    path, slash = folder + item.name, b"/" if item.is_dir(follow_symlinks=False) else b""
                    if not matcher.skips(path + slash, item.name + slash) and (entry := self._entry(path, item)):
                        yield entry
        except (FileNotFoundError, NotADirectoryError):
            pass  # Compilers remove folders as they go.
        except OSError:
            self.tree.unreadable.append(folder)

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
