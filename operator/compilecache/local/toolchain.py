"""What a local program compiles with: its Python's packages, and the compilers."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from urllib.parse import unquote

from msgspec import Struct

from compilecache.frameworks.units import short_hash
from compilecache.keys.code import is_installed
from compilecache.keys.key import UNKNOWN, hashed
from compilecache.support.text import decoded, read_text

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_CHOOSES_AN_ENVIRONMENT = re.compile(r"\b(conda|(micro)?mamba|poetry|pipenv|hatch|pixi|source) (run|activate)\b")
_STANDARD_LIBRARY = re.compile(r".*/(python|pypy)[\d.]+t?(\.zip|/lib-dynload)?")
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "ptxas", "hipcc")
_DESCRIBE_PYTHON = """
import sys
sys.path = [path for path in sys.path if path]  # Or a json.py in the working folder would run.
import json
print()
print(json.dumps([sys.version, sys.path]))
"""


class _Origin(Struct):
    """A distribution's direct_url.json."""

    url: str
    dir_info: dict[str, bool] = {}


class Python(Struct, array_like=True):
    version: str = ""  # Empty if there is no Python, and UNKNOWN if it does not answer.
    path: list[str] = []

    @classmethod
    def this_one(cls) -> "Python":
        return cls(sys.version, [os.path.abspath(path) for path in sys.path])

    @classmethod
    def among(cls, words: list[str]) -> "Python":
        """Asks each Python that these words name or activate, or else the one on the PATH."""
        paths = [os.path.expandvars(os.path.expanduser(word)) for word in words]
        activated = [f"{path.removesuffix('activate')}python" for path in paths if path.endswith("/bin/activate")]
        if _CHOOSES_AN_ENVIRONMENT.search(" ".join(words)) or not all(map(shutil.which, activated)):
            return cls(UNKNOWN)
        named = [*activated, *filter(is_python, paths)]
        found = [*filter(None, map(shutil.which, named))] or [*filter(None, map(shutil.which, ("python3", "python")))][
            :1
        ]
        pythons = [cls._asked(python) for python in dict.fromkeys(found)]
        versions = sorted({python.version for python in pythons})
        return cls(UNKNOWN if UNKNOWN in versions else " ".join(versions), [p for each in pythons for p in each.path])

    @classmethod
    def _asked(cls, python: str) -> "Python":
        with suppress(OSError, subprocess.SubprocessError, IndexError):
            command = [python, "-B", "-c", _DESCRIBE_PYTHON]
            said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
            return decoded(said.splitlines()[-1], cls) or cls(UNKNOWN)
        return cls(UNKNOWN)

    def source_folders(self) -> Iterator[str]:
        """Yields the folders that it imports from and that no installer has filled: PYTHONPATH, and editable ones."""
        for path in self.path:
            if not (is_installed(path) or _STANDARD_LIBRARY.fullmatch(path)):
                yield path
            for record in glob(f"{escape(path)}/*.dist-info/direct_url.json"):
                if (origin := decoded(read_text(record), _Origin)) and origin.dir_info.get("editable"):
                    yield unquote(origin.url.removeprefix("file://"))

    def packages(self, projects: list[str], started_at: float) -> str:
        """Hashes the installers' records, which hold a hash of each file.

        A wrapper such as `uv run` may use an environment that lies in one of the `projects`.
        """
        if self.version == UNKNOWN:
            return UNKNOWN
        patterns = (f"{escape(project)}/*/lib/*/site-packages" for project in projects)
        beside = (path for pattern in patterns for path in glob(pattern, include_hidden=True))
        records = []
        for folder in sorted({*filter(is_installed, self.path), *beside}):
            for name in sorted(glob("*-info", root_dir=folder)):
                with suppress(OSError):
                    if os.stat(f"{folder}/{name}/RECORD").st_ctime_ns > started_at:  # It may have imported the old one.
                        return UNKNOWN
                # Its commands name their interpreter's path, which changes nothing.
                files = (line for line in read_text(f"{folder}/{name}/RECORD").splitlines() if line[:3] != "../")
                records.append((os.fsencode(name), short_hash("".join(files).encode())))
        return hashed([self.version, records])


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def compilers() -> str:
    """Hashes every compiler on the PATH, since the first may only be a wrapper such as ccache."""
    cuda = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    chosen = (shutil.which(word) for name in ("CC", "CXX") for word in os.environ.get(name, "").split())
    on_the_path = (f"{folder}/{name}" for folder in (*os.get_exec_path(), f"{cuda}/bin") for name in _COMPILERS)
    found = (path for path in (*filter(None, chosen), *on_the_path) if os.path.isfile(path))
    return hashed([_content_hash(path) for path in dict.fromkeys(map(os.path.realpath, found))])


def _content_hash(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return short_hash(file.read())
    return ""
