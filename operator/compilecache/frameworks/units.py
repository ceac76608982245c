"""A unit is what is saved and restored as one: a file, or a group that is only valid together."""

import stat
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import msgspec
from blake3 import blake3
from msgspec import Struct

from compilecache.api import names

DIGEST_SIZE = 16
STATE_FOLDER = names.STATE_FOLDER.encode()
_SIZE = attrgetter("size")


class Entry(Struct, array_like=True, gc=False, frozen=True):
    """A file, link or folder. Paths are bytes, relative to the cache root, because any name may occur."""

    path: bytes
    mode: int  # The kind and the permissions, as in st_mode.
    mtime: int  # Nanoseconds.
    size: int = 0
    target: bytes = b""  # Of a link.
    # These two are known only once a file has been read for the store.
    # Equal for hard links to one file. It hashes the content too, since other pods' inode numbers may be the same.
    inode: int = 0
    has_holes: bool = False


class Unit(Struct, gc=False):
    name: bytes
    entries: list[Entry]  # Sorted by path.

    @property
    def size(self) -> int:
        return sum(map(_SIZE, self.entries))

    @property
    def files(self) -> int:
        return len([entry for entry in self.entries if not stat.S_ISDIR(entry.mode)])

    @property
    def framework(self) -> str:
        """The top-level folder that the unit lies in."""
        return self.name.partition(b"/")[0].decode(errors="surrogateescape")

    @property
    def is_a_whole_cache(self) -> bool:
        """Whether it is all of a top-level folder."""
        return self.name.find(b"/") == len(self.name) - 1

    def has_file(self, *endings: bytes) -> bool:
        return any(entry.path.endswith(endings) for entry in self.entries)

    def fingerprint(self) -> bytes:
        """Returns a hash that shows a unit to be untouched without reading it.

        Modes stay out, since a load may widen them.
        """
        return digest(msgspec.msgpack.encode([(e.path, e.size, e.size and e.mtime, e.target) for e in self.entries]))


class Totals(NamedTuple):
    size: int
    files: int
    entries: int  # Empty folders too.


def totals(units: Iterable[Unit]) -> Totals:
    entries = [entry for unit in units for entry in unit.entries]
    files = [entry.size for entry in entries if not stat.S_ISDIR(entry.mode)]
    return Totals(sum(files), len(files), len(entries))


def digest(data: bytes | bytearray | memoryview) -> bytes:
    return blake3(data).digest(DIGEST_SIZE)


def short_hash(data: bytes) -> str:
    return digest(data).hex()[:16]


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(paths: Iterable[bytes]) -> set[bytes]:
    found = {b""}
    for folder in {path.rpartition(b"/")[0] for path in paths}:
        while folder not in found:
            found.add(folder)
            folder = folder.rpartition(b"/")[0]
    return found - {b""}


def link_stays_inside(link: Entry, root: bytes) -> bool:
    """Whether a link can only ever resolve below the root.

    ".." is allowed only at the start. After a name it could climb out of a folder that another link led into.
    """
    if link.target.startswith(b"/"):
        return (link.target + b"/").startswith(root + b"/") and b".." not in link.target[len(root) :].split(b"/")
    parts = link.target.split(b"/")
    climbs = parts.count(b"..")
    return parts[:climbs] == [b".."] * climbs and climbs <= link.path.count(b"/")
