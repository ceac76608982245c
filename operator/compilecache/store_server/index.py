"""What the disk holds, in memory. So a listing needs no disk, and making room costs only what it frees.

Every name begins with its namespace and its store. Changes must take turns; `below` may run beside them.
"""

import errno
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple, Union

from msgspec import Struct, field

from compilecache.store import names
from compilecache.store.backends.interface import Blob
from compilecache.store.upkeep import retention

_NOTES = "notes"  # In place of a variant. A key's notes count as used with each of its variants, so they go last.
_Folder = dict[str, Union["_Folder", Blob]]  # By whole names.


class Contents(Enum):
    KEY = auto()  # Layers, and what goes with them.
    UPLOAD = auto()  # A file that has not arrived whole.
    RECORDS = auto()  # Small files, and those that we do not know.
    PURGES = auto()  # The markers of generations. Without them, running pods put the purged files back.


class GroupId(NamedTuple):
    """Stands for files that are dropped together."""

    namespace: str
    contents: Contents
    folder: str
    variant: str = ""

    @classmethod
    def of(cls, name: str) -> "GroupId":
        namespace, folder = namespace_of(name), name.rpartition("/")[0]
        if not (item := item_named(name)):
            return cls(namespace, Contents.RECORDS, folder)
        folder = f"{folder.rpartition('/')[0]}/{item.key_id}"  # A rank's files go with the key that it shares.
        if item.kind in retention.EVICTABLE:
            return cls(namespace, Contents.KEY, folder, _NOTES if item.kind == names.Kind.NOTE else item.part.variant)
        return cls(namespace, Contents.PURGES if item.kind == names.Kind.GENERATION else Contents.RECORDS, folder)

    @property
    def notes(self) -> "GroupId":
        return self._replace(variant=_NOTES)


class Group(Struct):
    names: set[str] = field(default_factory=set)
    bytes: int = 0
    used_at: float = 0


class Index:
    def __init__(self) -> None:
        self._tree: _Folder = {}
        # By namespace and contents, the least recently used first.
        self._groups: dict[tuple[str, Contents], OrderedDict[GroupId, Group]] = defaultdict(OrderedDict)
        self.bytes = Counter[tuple[str, Contents]]()
        self.files = Counter[tuple[str, Contents]]()

    def get(self, name: str) -> Blob | None:
        found = self._find(name)
        return found if isinstance(found, Blob) else None

    def below(self, folder: str) -> Iterator[Blob]:
        """Each folder's files are those of one moment. Raises OSError for a file."""
        if isinstance(found := self._find(folder), Blob):
            raise NotADirectoryError(errno.ENOTDIR, "that is a file")
        return _files_in(found or {})

    def group(self, group_id: GroupId) -> Group:
        return self._groups[group_id.namespace, group_id.contents].get(group_id) or Group()

    def oldest_first(self, namespace: str, contents: Contents) -> Iterator[GroupId]:
        return iter(self._groups[namespace, contents])

    def add(self, blob: Blob) -> None:
        """Adds a file, or replaces it. It must be the newest."""
        self.remove(blob.name)
        folder = self._tree
        for parent in _parents(blob.name):
            if isinstance(inner := folder.setdefault(parent, {}), dict):
                folder = inner
        folder[blob.name] = blob
        group_id = GroupId.of(blob.name)
        groups = self._groups[group_id.namespace, group_id.contents]
        groups.setdefault(group_id, Group()).names.add(blob.name)
        self._count(group_id, blob, 1)
        for used in (group_id, group_id.notes):
            if used in groups:
                groups[used].used_at = blob.mtime
                groups.move_to_end(used)

    def remove(self, name: str) -> None:
        if not (blob := self.get(name)):
            return
        group_id = GroupId.of(name)
        self._count(group_id, blob, -1)
        (group := self.group(group_id)).names.remove(name)
        if not group.names:
            del self._groups[group_id.namespace, group_id.contents][group_id]
        _remove(self._tree, [*_parents(name), name])

    def _count(self, group_id: GroupId, blob: Blob, sign: int) -> None:
        self.group(group_id).bytes += sign * blob.size
        self.bytes[group_id.namespace, group_id.contents] += sign * blob.size
        self.files[group_id.namespace, group_id.contents] += sign

    def _find(self, name: str) -> _Folder | Blob | None:
        found: _Folder | Blob | None = self._tree
        for step in (*_parents(name), name):
            found = found.get(step) if isinstance(found, dict) else None
        return found


def namespace_of(name: str) -> str:
    return name.partition("/")[0]


def item_named(name: str) -> names.Item | None:
    return next(iter(names.items([Blob(name.split("/", 2)[-1], 0, 0)])), None)


def _parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def _files_in(folder: _Folder) -> Iterator[Blob]:
    for entry in list(folder.values()):
        yield from [entry] if isinstance(entry, Blob) else _files_in(entry)


def _remove(folder: _Folder, steps: list[str]) -> None:
    """Removes the last step, and the folders that this empties."""
    if isinstance(inner := folder[steps[0]], dict):
        _remove(inner, steps[1:])
    if isinstance(inner, Blob) or not inner:
        del folder[steps[0]]
