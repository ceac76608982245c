"""One of several stores that lie in folders of one place."""

from collections.abc import Iterable

from msgspec import structs

from compilecache.store.backends.interface import Backend, Blob


class Within(Backend):
    def __init__(self, place: Backend, folder: str) -> None:
        self.location = f"{place.location}/{folder}"
        self._place, self._prefix = place, f"{folder}/"

    def blobs(self, folder: str) -> list[Blob]:
        found = self._place.blobs(self._prefix + folder)
        return [structs.replace(blob, name=blob.name.removeprefix(self._prefix)) for blob in found]

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self._place.read(self._prefix + name, offset, size)

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        self._place.put(self._prefix + name, chunks)

    def mark(self, name: str) -> None:
        self._place.mark(self._prefix + name)

    def delete(self, name: str) -> None:
        self._place.delete(self._prefix + name)

    def free_bytes(self, name: str = "") -> int | None:
        return self._place.free_bytes(name and self._prefix + name)
