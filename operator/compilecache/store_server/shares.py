"""Decides what a full disk drops. A namespace may use all of it, until others need their equal share."""

from collections.abc import Collection, Iterator, Mapping

from compilecache.store_server.index import Contents, GroupId, Index


class Shares:
    """The namespaces' shares of the disk, as one writer finds them. `tenants` are those that have a CompileCache."""

    def __init__(self, used: Mapping[str, int], capacity: int, tenants: Collection[str], writer: str) -> None:
        self._writer = writer
        self._sharing = {writer} | {namespace for namespace in tenants if used.get(namespace)}
        self._share = capacity // len(self._sharing)
        self.most_for_the_writer = capacity - sum(min(used[other], self._share) for other in self._sharing - {writer})

    def next_to_drop(
        self, index: Index, used: Mapping[str, int], uploads: list[GroupId], spared: GroupId
    ) -> GroupId | None:
        """`spared` is what the writer adds to."""

        def oldest(namespaces: list[str], contents: Contents) -> GroupId | None:
            firsts = (next(unspared(namespace, contents), None) for namespace in namespaces)
            return min(filter(None, firsts), key=lambda each: index.group(each).used_at, default=None)

        def unspared(namespace: str, contents: Contents) -> Iterator[GroupId]:
            return (each for each in index.oldest_first(namespace, contents) if each not in (spared, spared.notes))

        over = [name for name, size in used.items() if size > (self._share if name in self._sharing else 0)]
        others = [namespace for namespace in over if namespace != self._writer]
        return (
            oldest(over, Contents.KEY)
            or next((upload for upload in uploads if upload.namespace in others), None)
            or oldest(others, Contents.RECORDS)
            # Only where they alone exceed a share, which even a namespace without a CompileCache has for them.
            or oldest([namespace for namespace in others if used[namespace] > self._share], Contents.PURGES)
            or oldest([self._writer], Contents.KEY)
        )
