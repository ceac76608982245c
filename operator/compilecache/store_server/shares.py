"""Decides what a full disk drops. A namespace may use all of it, until others need their equal share."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto

from msgspec import Struct, structs

from compilecache.store import names
from compilecache.store.backends.interface import Blob
from compilecache.store.upkeep import retention


class Contents(Enum):
    KEY = auto()  # Layers, and what goes with them.
    UPLOAD = auto()  # A file that has not arrived whole.
    RECORDS = auto()  # Small files, and those that we do not know.
    PURGES = auto()  # The markers of generations. Without them, running pods put the purged files back.


class FileGroup(Struct, frozen=True):
    """Files of one folder and variant that go together. Their names begin with the namespace and the store."""

    namespace: str
    folder: str
    contents: Contents
    blobs: list[Blob]
    variant: str = ""


def is_of_a_key(name: str) -> bool:
    """Whether a file is dropped with its key. A namespace's other files are never dropped for its own writes."""
    item = _item_named(name)
    return item is not None and item.kind in retention.EVICTABLE


def folder_of_its_key(name: str) -> str:
    """Returns a file's folder. A rank's files count as lying in that of the key which it shares."""
    folder = name.rpartition("/")[0]
    return f"{folder.rpartition('/')[0]}/{item.key_id}" if (item := _item_named(name)) else folder


def _item_named(name: str) -> names.Item | None:
    return next(iter(names.items([Blob(name.split("/", 2)[-1], 0, 0)])), None)


def file_groups(blobs: list[Blob]) -> list[FileGroup]:
    """Sorts blobs into the groups that are dropped together, the least recently used first."""
    of_keys: dict[tuple[str, str], list[names.Item]] = defaultdict(list)  # By namespace and folder.
    records: dict[tuple[str, str, Contents], list[Blob]] = defaultdict(list)
    for blob in blobs:
        place, item = (blob.name.partition("/")[0], folder_of_its_key(blob.name)), _item_named(blob.name)
        if item and item.kind in retention.EVICTABLE:
            of_keys[place].append(structs.replace(item, blob=blob))
        else:
            is_a_purge = item and item.kind == names.Kind.GENERATION
            records[*place, Contents.PURGES if is_a_purge else Contents.RECORDS].append(blob)
    groups = [
        FileGroup(*place, Contents.KEY, [item.blob for item in own], variant)
        for place, items in of_keys.items()
        for variant, own in names.by_variant(items).items()
    ]
    groups += [FileGroup(*place, own) for place, own in records.items()]
    return sorted(groups, key=lambda group: max(blob.mtime for blob in group.blobs))


class Shares:
    """The namespaces' shares of the disk, as one writer finds them. `tenants` are those that have a CompileCache."""

    def __init__(self, used: Mapping[str, int], capacity: int, tenants: Collection[str], writer: str) -> None:
        self._used, self._capacity, self._writer = used, capacity, writer
        self._sharing = {writer} | {namespace for namespace in tenants if used.get(namespace)}
        self._share = capacity // len(self._sharing)

    @property
    def most_for_the_writer(self) -> int:
        return self._capacity - sum(min(self._used[other], self._share) for other in self._sharing - {self._writer})

    def eviction_order(self, candidates: list[FileGroup]) -> Iterator[FileGroup]:
        """Yields the groups in the order in which they may go. The caller drops each before it asks for the next."""
        kept = []
        for group in candidates:
            if group.contents == Contents.KEY and self.is_over(group.namespace):
                yield group
            else:
                kept.append(group)
        for contents in (Contents.UPLOAD, Contents.RECORDS):
            of_others = (group for group in kept if group.contents == contents and group.namespace != self._writer)
            yield from (group for group in of_others if self.is_over(group.namespace))
        # Only where they alone exceed a share, which even a namespace without a CompileCache has for them.
        purges = (group for group in kept if group.contents == Contents.PURGES and group.namespace != self._writer)
        yield from (group for group in purges if self._used[group.namespace] > self._share)
        yield from (group for group in kept if group.contents == Contents.KEY and group.namespace == self._writer)

    def is_over(self, namespace: str) -> bool:
        return self._used[namespace] > (self._share if namespace in self._sharing else 0)
