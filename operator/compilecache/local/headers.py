"""Carries Inductor's precompiled headers between the cache root and the temporary folder, where torch keeps them.

Their names cover their text, their compiler and its options, so they are safe beside any other program's.
"""

import getpass
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from compilecache.engine.root import CacheRoot
from compilecache.frameworks.declarations import TEMP
from compilecache.frameworks.units import Entry, Unit
from compilecache.frameworks.whole import precompiled_header

_HEADERS = "precompiled_headers/*.h.?ch"


def hand_over(root: CacheRoot) -> None:
    """Gives torch the root's headers. Without them it only builds its own, so a failure is not worth a word."""
    with suppress(OSError):
        own, temp, folder = Path(str(root), TEMP.name), Path(tempfile.gettempdir()), _folder()
        if headers := [path.relative_to(own) for path in own.glob(f"{folder}/{_HEADERS}")]:
            (temp / folder).mkdir(exist_ok=True)
            if _is_our_own(temp / folder):
                for header in headers:
                    _link(header, own, temp)
        for path in temp.glob(f"{folder}/{_HEADERS}"):
            os.utime(path, ns=(path.stat().st_mtime_ns,) * 2)  # Under relatime, only then does a read show.


def collect(root: CacheRoot, since: float) -> None:
    """Brings into the root the headers that torch has built or read since that time."""
    with suppress(OSError):
        own, temp, folder = Path(str(root), TEMP.name), Path(tempfile.gettempdir()), _folder()
        for path in temp.glob(f"{folder}/{_HEADERS}"):
            header, status = path.relative_to(temp), path.stat()
            was_used = max(status.st_atime, status.st_mtime) >= since
            if was_used and _is_our_own(temp / folder) and _is_finished(header, temp):
                _link(header, temp, own)


def _folder() -> str:
    """Returns the name of Inductor's default folder, as torch makes it."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return "torchinductor_" + re.sub(r'[\\/:*?"<>|]', "_", user)


def _is_our_own(folder: Path) -> bool:
    """Any user of the machine may have taken its name."""
    return folder.lstat().st_uid == os.geteuid()


def _is_finished(header: Path, temp: Path) -> bool:
    entries = [Entry(os.fsencode(path), 0, 0) for path in (header.with_suffix(""), header)]
    return precompiled_header(os.fsencode(temp), Unit(b"", entries))


def _link(header: Path, source: Path, target: Path) -> None:
    """Adds a precompiled header and its text. Each appears whole, and is copied only between two mounts."""
    (target / header.parent).mkdir(parents=True, exist_ok=True)
    for path in (header, header.with_suffix("")):
        if not (target / path).exists():
            try:
                os.link(source / path, target / path)
            except OSError:
                part = target / f"{path}.{os.getpid()}.tmp"
                try:
                    shutil.copy2(source / path, part)
                    part.rename(target / path)
                finally:
                    part.unlink(missing_ok=True)
