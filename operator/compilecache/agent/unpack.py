"""Writes stored units into a staging folder."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import tee

from compilecache.cache.units import Entry, ancestors
from compilecache.store.layer.format import Frame, StoredUnit
from compilecache.store.layer.reader import Layer, Piece
from compilecache.support.container import thread_count
from compilecache.support.disk import write_all
from compilecache.support.threads import in_order

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_CLOEXEC


def permissions(entry: Entry, any_uid: bool) -> int:
    """Never setuid or setgid. With `any_uid`, everyone may do what the owner may."""
    mode = entry.mode & (0o1777 if stat.S_ISDIR(entry.mode) else 0o777)
    return mode | (mode >> 6 & 0o7) * 0o011 if any_uid else mode


def folders_of(units: Iterable[StoredUnit]) -> set[bytes]:
    return ancestors(e.path + b"/" if stat.S_ISDIR(e.mode) else e.path for unit in units for e in unit.entries)


class Unpacker:
    """Takes units that do not clash with each other, so that no path ever leads through a link."""

    def __init__(self, staging: bytes, any_uid: bool, before_frame: Callable[[int], None]) -> None:
        self._prefix = staging + b"/"
        self._any_uid = any_uid
        self._before_frame = before_frame

    def unpack(self, layer: Layer, units: list[StoredUnit]) -> None:
        for folder in sorted(folders_of(units)):
            try:
                os.mkdir(self._prefix + folder)
                if self._any_uid:  # At once, since a running model may write here as soon as it is moved into place.
                    os.chmod(self._prefix + folder, 0o777)
            except FileExistsError:
                pass

        def jobs() -> Iterable[tuple[tuple[Frame, bytes], list[Piece]]]:
            plan, ahead = tee(layer.pieces(units))
            for (_, pieces), fetched in zip(plan, layer.fetch(number for number, _ in ahead), strict=True):
                self._before_frame(sum(piece.size for piece in pieces))
                yield fetched, pieces

        with closing(in_order(lambda job: self._write(layer.content(*job[0]), job[1]), jobs(), thread_count())) as done:
            unfinished = {entry.path: entry for entries in done for entry in entries}
        unfinished |= {e.path: e for unit in units for e in unit.entries if not e.size and not stat.S_ISDIR(e.mode)}
        for entry in unfinished.values():
            self._finish(entry)

    def _write(self, frame: bytes, pieces: list[Piece]) -> list[Entry]:
        """Returns the files that reach into other frames."""
        data, partial = memoryview(frame), []
        for piece in pieces:
            entry = piece.entry
            fd = os.open(self._prefix + entry.path, _CREATE, 0o600)
            try:
                if piece.file_offset:
                    os.lseek(fd, piece.file_offset, os.SEEK_SET)
                write_all(fd, data[piece.frame_offset : piece.frame_offset + piece.size])
                if piece.size == entry.size:
                    self._stamp(fd, entry)
                else:
                    partial.append(entry)
            finally:
                os.close(fd)
        return partial

    def _finish(self, entry: Entry) -> None:
        path = self._prefix + entry.path
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.target, path)
            os.utime(path, ns=(entry.mtime, entry.mtime), follow_symlinks=False)
            return
        fd = os.open(path, _CREATE, 0o600)
        try:
            self._stamp(fd, entry)
        finally:
            os.close(fd)

    def _stamp(self, fd: int, entry: Entry) -> None:
        os.fchmod(fd, permissions(entry, self._any_uid))
        os.utime(fd, ns=(entry.mtime, entry.mtime))
