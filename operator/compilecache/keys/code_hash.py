"""Sums up a folder's code files in a hash that one more checkpoint, with its copies of them, leaves as it is."""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from compilecache.keys.key import hashed

# Trainers copy their scripts into each of these.
_OUTPUT_FOLDER = re.compile(
    r"/((offline-)?run|checkpoint|ckpt|(global_)?step|epoch|iter)[-_=]?\d[^/]*/"
    r"|20\d\d[-_.]?[01]\d[-_.]?[0-3]\d[^/]*/|/1\d{9}/"
)


class CodeFile(NamedTuple):
    name: str  # From the top folder, with a leading slash.
    digest: str
    ctime: int
    is_a_package: bool = False
    is_a_copy: bool = False  # It lies among a program's outputs.

    @property
    def version(self) -> tuple[str, str]:
        return os.path.basename(self.name), self.digest


def is_among_outputs(name: str) -> bool:
    return bool(_OUTPUT_FOLDER.search(name))


def hash_of_folder(files: list[CodeFile], folder: str) -> str:
    """Hashes one folder of the sorted files, whatever its own name is. Returns nothing if it has no code."""
    rest = (files[place] for place in range(bisect_left(files, folder, key=lambda file: file.name), len(files)))
    inside = takewhile(lambda file: file.name.startswith(folder), rest)
    return hash_of(file._replace(name=file.name.removeprefix(folder), is_a_copy=False) for file in inside)


def without_repeats(found: list[CodeFile], with_weights: set[str]) -> list[CodeFile]:
    """Leaves out copies of an original, and a module that each saved model has, as long as all have the same one."""
    versions = Counter(name for name, _ in {file.version for file in found})
    saved = {file for file in found if os.path.dirname(file.name) in with_weights and not file.is_a_copy}
    files = [file for file in found if file not in saved]
    seen = {file.version for file in files}
    for file in sorted(saved, key=lambda file: (file.ctime, file.name)):
        if file.version not in seen or versions[os.path.basename(file.name)] > 1:
            files.append(file)
            seen.add(file.version)
    originals = {file.version for file in files if not file.is_a_copy}
    return [file for file in files if not (file.is_a_copy and file.version in originals)]


def hash_of(found: Iterable[CodeFile]) -> str:
    """One more copy of a file changes nothing, unless it makes another version of that file the latest."""
    files = sorted(found, key=lambda file: (file.ctime, file.name))
    copies = [(_OUTPUT_FOLDER.split(file.name)[-1], file.digest) for file in files if file.is_a_copy]
    rows = {("original", file.name, file.digest) for file in files if not file.is_a_copy}
    rows |= {("copy", *copy) for copy in copies}
    rows |= {("latest", *copy) for copy in dict(copies).items()}
    return hashed([[os.fsencode(text) for text in row] for row in sorted(rows)]) if rows else ""
