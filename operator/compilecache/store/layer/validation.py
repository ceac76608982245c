"""A layer is untrusted input. Checksums catch accidents; these checks catch an index that was made to do harm."""

import re
import stat

from compilecache.frameworks.units import STATE_FOLDER, Entry, link_stays_inside
from compilecache.store.layer.format import MAX_FRAME_SIZE, Index, Manifest, StoredUnit
from compilecache.support.text import shown

_MAX_PATH = 4096
_BATCH = 4096
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def checked_units(index: Index, manifest: Manifest) -> list[StoredUnit]:
    """Checks an index, and returns its units. Raises ValueError with the first thing that is wrong."""
    stream_size = _check_frames(index, manifest)
    for entries in (index.entries, index.folders):
        for first in range(0, len(entries), _BATCH):
            _check_paths([entry.path for entry in entries[first : first + _BATCH]])
    root = manifest.factors.get("path", "\0").encode()
    for entry in index.entries:
        _check_entry(entry, root)
    for folder in index.folders:
        _check_entry(folder, root)

    units, first, end, total = [], 0, 0, 0
    index.units.reverse()
    while index.units:  # Each row is freed as it goes, so that its unit can take its place in memory.
        row = index.units.pop()
        entries = index.entries[first : first + row.entry_count]
        name = entries[0].path if entries and entries[0].path == row.name else row.name
        unit = StoredUnit(name, entries, row.revision, row.digest, row.start, row.age, row.round)
        size = unit.size
        # Units may not overlap, or a few stored bytes could be written out again and again.
        if not unit.entries or row.start < end or row.start + size > stream_size:
            raise ValueError(f"{shown(row.name)} lies outside its place")
        units.append(unit)
        first, end, total = first + row.entry_count, row.start + size, total + size
    if (first, first, total) != (len(index.entries), manifest.entries, manifest.bytes):
        raise ValueError("the index disagrees with the manifest")
    return units


def _check_frames(index: Index, manifest: Manifest) -> int:
    for frame in index.frames:
        if not 0 < frame.size <= MAX_FRAME_SIZE or frame.stored_size > 2 * MAX_FRAME_SIZE:
            raise ValueError("a frame has an impossible size")
        if frame.offset + frame.stored_size > manifest.index.offset:
            raise ValueError("a frame lies outside the layer")
    return sum(frame.size for frame in index.frames)


def _check_paths(paths: list[bytes]) -> None:
    # Many at once, since a search per path would cost more than the rest of the checks together.
    joined = b"/\0/".join([b"", *paths, b""])
    bad = re.compile(rb"/\.{0,2}/|\0/%s/" % re.escape(STATE_FOLDER))
    if joined.count(b"\0") != len(paths) + 1 or bad.search(joined) or max(map(len, paths), default=0) > _MAX_PATH:
        culprit = next(path for path in paths if b"\0" in path or len(path) > _MAX_PATH or bad.search(b"\0/%s/" % path))
        raise ValueError(f"the path {shown(culprit)} is not a plain one below the root")


def _check_entry(entry: Entry, root: bytes) -> None:
    kind = entry.mode & ~0o7777
    if kind not in _KINDS or entry.size < 0 or (entry.size and kind != stat.S_IFREG) or abs(entry.mtime) >> 63:
        raise ValueError(f"{shown(entry.path)} is not a file, folder or link")
    if kind == stat.S_IFLNK and not (entry.target and b"\0" not in entry.target and link_stays_inside(entry, root)):
        raise ValueError(f"the link {shown(entry.path)} leads outside the root")
