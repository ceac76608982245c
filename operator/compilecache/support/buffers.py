"""Memory that is used again. Faulting in fresh pages for each frame would cost as much as filling them."""

from contextlib import suppress


class Buffers:
    """A pool of buffers of one size. Any thread may take and give back."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._spare: list[memoryview] = []

    def take(self) -> memoryview:
        with suppress(IndexError):
            return self._spare.pop()
        return memoryview(bytearray(self._size))

    def give_back(self, buffer: memoryview) -> None:
        self._spare.append(buffer)
