"""Writes stored units into a staging folder."""

import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import tee

from compilecache.frameworks.units import Entry, ancestors
from compilecache.store.layer.format import Frame, StoredUnit
from compilecache.store.layer.reader import Layer, Piece
from compilecache.support.buffers import Buffers
from compilecache.support.disk import write_all, write_with_holes
from compilecache.support.threads import on_all_cpus

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_CLOEXEC
_Job = tuple[Frame, bytes, list[Piece]]  # With the frame's stored bytes.


def permissions(entry: Entry, any_uid: bool) -> int:
    """Returns the mode to restore, never with setuid or setgid. With `any_uid`, everyone may do what the owner may."""
    mode = entry.mode & (0o1777 if stat.S_ISDIR(entry.mode) else 0o777)
    return mode | (mode >> 6 & 0o7) * 0o011 if any_uid else mode


def folders_of(units: Iterable[StoredUnit]) -> set[bytes]:
    return ancestors(e.path + b"/" if stat.S_ISDIR(e.mode) else e.path for unit in units for e in unit.entries)


class Unpacker:
    """Makes a staging folder and fills it. The units must not clash, so that no path ever leads through a link."""

    def __init__(self, staging: bytes, any_uid: bool, before_frame: Callable[[int], None]) -> None:
        os.mkdir(staging)
        self._umask = ~os.stat(staging).st_mode & 0o777  # The umask or a default ACL. Asking os.umask would change it.
        self._prefix = staging + b"/"
        self._any_uid = any_uid
        self._before_frame = before_frame
        self._folders: set[bytes] = set()
        # By inode and size: the first path of each set of hard links.
        self._by_inode: dict[tuple[int, int], bytes] = {}

    def unpack(self, layer: Layer, units: list[StoredUnit]) -> None:
        buffers = Buffers(max((frame.size for frame in layer.frames), default=0))

        def write(job: _Job) -> list[Entry]:
            frame, fetched, pieces = job
            partial = self._write(layer.content(frame, fetched, buffer := buffers.take()), pieces)
            buffers.give_back(buffer)
            return partial

        links = self._hard_links(units)
        jobs = self._jobs(layer, units, links)
        unfinished = {entry.path: entry for left in on_all_cpus(write, jobs) for entry in left}
        self._make(folders_of(units))
        unfinished |= {e.path: e for unit in units for e in unit.entries if not e.size and not stat.S_ISDIR(e.mode)}
        for entry in unfinished.values():
            self._finish(entry)
        for path, first in links.items():
            try:
                os.link(self._prefix + first, self._prefix + path)
            except OSError:  # A disk without hard links, or with a limit on them.
                _copy(self._prefix + first, self._prefix + path)

    def _hard_links(self, units: list[StoredUnit]) -> dict[bytes, bytes]:
        """Returns the files that are made as hard links, each with the path that it links to."""
        linked = (entry for unit in units for entry in unit.entries if entry.inode and entry.size)
        firsts = {e.path: self._by_inode.setdefault((e.inode, e.size), e.path) for e in linked}
        return {path: first for path, first in firsts.items() if path != first}

    def _jobs(self, layer: Layer, units: list[StoredUnit], skip: Container[bytes]) -> Iterator[_Job]:
        """Yields each frame with its pieces.

        Its folders are made here, while other threads write the frames before it.
        """
        plan, ahead = tee(layer.pieces(units, skip))
        for (_, pieces), (frame, fetched) in zip(plan, layer.fetch(number for number, _ in ahead), strict=True):
            self._before_frame(sum(piece.size for piece in pieces))
            self._make(ancestors(piece.entry.path for piece in pieces))
            yield frame, fetched, pieces

    def _make(self, folders: set[bytes]) -> None:
        for folder in sorted(folders - self._folders):
            with suppress(FileExistsError):  # On a disk that ignores case.
                os.mkdir(self._prefix + folder)
            if self._any_uid:  # At once, since a running model may write here as soon as it is moved into place.
                os.chmod(self._prefix + folder, 0o777)
        self._folders |= folders

    def _write(self, data: memoryview, pieces: list[Piece]) -> list[Entry]:
        """Writes one frame's pieces.

        Returns the files that are not finished yet: those that span frames or have holes.
        """
        partial = []
        for piece in pieces:
            entry = piece.entry
            is_whole = piece.size == entry.size and not entry.has_holes
            mode = permissions(entry, self._any_uid) if is_whole else 0o600
            fd = os.open(self._prefix + entry.path, _CREATE, mode)
            try:
                content = data[piece.frame_offset : piece.frame_offset + piece.size]
                if entry.has_holes:
                    write_with_holes(fd, content, piece.file_offset)
                else:
                    if piece.file_offset:
                        os.lseek(fd, piece.file_offset, os.SEEK_SET)
                    write_all(fd, content)
                if mode & self._umask:
                    os.fchmod(fd, mode)
                if is_whole:
                    os.utime(fd, ns=(entry.mtime, entry.mtime))
                else:
                    partial.append(entry)
            finally:
                os.close(fd)
        return partial

    def _finish(self, entry: Entry) -> None:
        path = self._prefix + entry.path
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.target, path)
        else:
            fd = os.open(path, _CREATE, 0o600)
            try:
                if entry.has_holes:
                    os.ftruncate(fd, entry.size)
                os.fchmod(fd, permissions(entry, self._any_uid))
            finally:
                os.close(fd)
        os.utime(path, ns=(entry.mtime, entry.mtime), follow_symlinks=False)


def _copy(source: bytes, target: bytes) -> None:
    import shutil

    shutil.copy2(source, target)
