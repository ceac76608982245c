"""The observed factors of a local program: its arguments, its source, its Python's packages and the compilers."""

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from glob import escape, glob
from urllib.parse import unquote

from msgspec import Struct, structs

from compilecache.agent import ownership
from compilecache.agent.cache import Cache
from compilecache.agent.root import CacheRoot
from compilecache.cache.arguments import argument_factors
from compilecache.cache.code import CodeReader, is_code
from compilecache.cache.fetching import fetches_code
from compilecache.cache.harmless import HarmlessSettings, is_checked_engine
from compilecache.cache.key import FETCHED, UNKNOWN, Key, hashed, matches_any
from compilecache.cache.units import short_hash
from compilecache.support.text import decoded, printable, read_text
from compilecache.support.threads import Task

_LONGEST_READ = 10.0
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SCRIPT = re.compile(r"[^\s;&|<>()'\"=]+")
_DESCRIBE_PYTHON = """
import sys
sys.path = [path for path in sys.path if path]  # Or a json.py in the working folder would run.
import json
print()
print(json.dumps([sys.version, sys.path]))
"""
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "ptxas", "hipcc")
_STANDARD_LIBRARY = re.compile(r".*/(python|pypy)[\d.]+t?(\.zip|/lib-dynload)?")


class _Python(Struct, array_like=True):
    version: str
    path: list[str]


class _Origin(Struct):
    """A distribution's direct_url.json."""

    url: str
    dir_info: dict[str, bool] = {}


class Program:
    """Observes one program before it starts, and again before each save."""

    def __init__(self, cache: Cache, words: list[str], python: _Python, has_source: bool) -> None:
        """`has_source` is False for a Python that reads its program from its input."""
        self._words, self._python, self._ignore = words, python, cache.ignore
        self._scripts = _named_code(words)
        self._folders = _source_folders(words, self._scripts, python)
        ours = {os.path.realpath(path) for path in (str(cache.root), cache.backend.location)}
        places = [path for path in self._folders if not matches_any(f"code:{path}", self._ignore)]
        self._readers = {path: CodeReader(path, skipped=ours, is_a_volume=False) for path in places}
        self._readings: dict[str, Task[dict[str, str]]] = {}
        self._fixed = _arguments(words, self._ignore) | ({} if has_source else {"code:-": UNKNOWN})
        if any(map(fetches_code, [" ".join(words), *(read_text(s) for s in self._scripts if s.endswith(".sh"))])):
            self._fixed[FETCHED] = UNKNOWN
        key = cache.key.with_observed(self._look())
        name = os.urandom(8).hex() if key.unknown else key.variant  # Then it equals no other, not even its last run.
        self.cache = structs.replace(cache, key=key, program=name, is_checked_engine=is_checked_engine("", words, []))
        self._unknown: dict[str, str] = {}  # What has changed since.
        self._lock = threading.Lock()

    @classmethod
    def of_command(cls, cache: Cache, command: Sequence[str]) -> "Program":
        words = list(command)
        reads_its_input = bool(_PYTHON.fullmatch(os.path.basename(words[0]))) and words[1:2] in ([], ["-"])
        return cls(cache, words, _python_of(words), has_source=not reads_its_input)

    @classmethod
    def of_this_process(cls, cache: Cache) -> "Program":
        # A child that multiprocessing has spawned gets its parent's argv, and so its variant.
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        is_inline = sys.argv[:1] == ["-c"] and "-c" in sys.orig_argv
        words = sys.orig_argv[sys.orig_argv.index("-c") :] if is_inline else [script or "", *sys.argv[1:]]
        python = _Python(sys.version, [os.path.abspath(path) for path in sys.path])
        return cls(cache, words, python, has_source=is_inline or os.path.isfile(script or ""))

    def checked(self, root: CacheRoot) -> Key:
        """Looks once more, and returns the key to save under. Nothing tells which version the program has read."""
        with self._lock:
            changed = dict(self.cache.key.observed.items() ^ self._look().items())
            self._unknown |= dict.fromkeys(changed, UNKNOWN)
        key = self.cache.key.with_observed(self.cache.key.observed | self._unknown)
        if key != self.cache.key:
            ownership.disown(root)
        return key

    def _look(self) -> dict[str, str]:
        for path in self._readers:
            if path not in self._readings or self._readings[path].wait(0):
                self._readings[path] = Task(partial(self._code, path))
        factors = self._fixed | {"packages": _packages(self._python, self._folders), "compiler": _compilers()}
        for path, reading in self._readings.items():
            factors |= reading.result() if reading.wait(_LONGEST_READ) else {f"code:{path}": UNKNOWN}
        return {printable(name, 500): value for name, value in factors.items() if not matches_any(name, self._ignore)}

    def _code(self, path: str) -> dict[str, str]:
        try:
            code = self._readers[path].read(_LONGEST_READ, may_skip_private=True)
        except FileNotFoundError:
            return {}
        except OSError:
            return {f"code:{path}": UNKNOWN}
        return {
            name: value
            for name, value in ((f"code:{path}", code.sources), (f"packages:{path}", code.packages))
            if value
        }


def _arguments(words: list[str], ignore: tuple[str, ...]) -> dict[str, str]:
    words = [os.fsencode(word).decode(errors="backslashreplace") for word in words]
    harmless = HarmlessSettings("\n" + " ".join(words) + "\n", ())
    values = argument_factors(words, "", harmless.values_of, lambda factor: matches_any(factor, ignore))
    return {name: hashed(value) for name, value in values.items()}


def _named_code(words: list[str]) -> list[str]:
    """Returns the scripts and the files of settings that a command names, also inside `sh -c`."""
    named = {name for word in words for name in (word, *_SCRIPT.findall(word)) if len(name) < 4096 and is_code(name)}
    program = shutil.which(words[0]) if "/" in words[0] else None
    if program and _first_line(program).startswith("#!"):
        named.add(program)
    return sorted({os.path.realpath(name) for name in named if os.path.isfile(name)})


def _first_line(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.readline(1000)
    return ""


def _source_folders(words: list[str], scripts: list[str], python: _Python) -> list[str]:
    """Returns the folders and files that the program's own code may come from, none inside another."""
    folders = {os.path.dirname(script) for script in scripts if not _is_installed(script)}
    # `python -m` imports from the working folder, and so do tools such as uvicorn, make and pytest.
    runs_a_script = any(script.endswith(".py") for script in scripts) and not {"-m", "-c"} & set(words)
    if not (runs_a_script or re.search(r"(^|/)(vllm|sglang)$", words[0])):
        with suppress(OSError):
            folders.add(os.getcwd())
    for path in filter(None, python.path):
        if not (_is_installed(path) or _STANDARD_LIBRARY.fullmatch(path)):
            folders.add(path)
        for record in glob(f"{escape(path)}/*.dist-info/direct_url.json"):
            if (origin := decoded(read_text(record), _Origin)) and origin.dir_info.get("editable"):
                folders.add(unquote(origin.url.removeprefix("file://")))
    real = {os.path.realpath(folder) for folder in folders if os.path.exists(folder)}
    outermost = {
        path
        for path in real
        if not any(path.startswith(f"{other}/") and "/." not in path[len(other) :] for other in real)
    }
    return sorted(outermost | {script for script in scripts if not script.endswith((".py", ".sh"))})


def _is_installed(path: str) -> bool:
    """Whether it belongs to an installation, and so lies beside nothing of the program's own."""
    is_a_command = (
        os.path.dirname(path).endswith("/bin") and not os.path.isdir(path) and "." not in os.path.basename(path)
    )
    return is_a_command or bool(re.search(r"/(site|dist)-packages(/|$)", path))


def _python_of(words: list[str]) -> _Python:
    """Asks the Python that the command names, or else its program's, or else the one on the PATH."""
    shebang = _first_line(shutil.which(words[0]) or "")
    candidates = [*words, *(shebang[2:].split() if shebang.startswith("#!") else ()), *_SCRIPT.findall(" ".join(words))]
    named = (word for word in [*candidates, "python3", "python"] if _PYTHON.fullmatch(os.path.basename(word)))
    if not (python := next(filter(None, map(shutil.which, named)), None)):
        return _Python("", [])
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        command = [python, "-B", "-c", _DESCRIBE_PYTHON]
        said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
        return decoded(said.splitlines()[-1], _Python) or _Python(UNKNOWN, [])
    return _Python(UNKNOWN, [])


def _packages(python: _Python, folders: list[str]) -> str:
    """Hashes the installers' records, which hold a hash of each file. A wrapper may use a project's own environment."""
    if python.version == UNKNOWN:
        return UNKNOWN
    beside = (
        path for folder in folders for path in glob(f"{escape(folder)}/*/lib/*/site-packages", include_hidden=True)
    )
    records = []
    for folder in sorted({*filter(_is_installed, python.path), *beside}):
        for name in sorted(glob("*-info", root_dir=folder)):
            # Its commands name their interpreter's path, which changes nothing.
            files = re.sub(r"(?m)^\.\./.*", "", read_text(f"{folder}/{name}/RECORD"))
            records.append((os.fsencode(name), short_hash(files.encode())))
    return hashed([python.version, records])


def _compilers() -> str:
    """Hashes every compiler on the PATH, since the first may only be a wrapper such as ccache."""
    cuda = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    chosen = (shutil.which(word) for name in ("CC", "CXX") for word in os.environ.get(name, "").split())
    on_the_path = (f"{folder}/{name}" for folder in (*os.get_exec_path(), f"{cuda}/bin") for name in _COMPILERS)
    paths = dict.fromkeys(
        os.path.realpath(path) for path in (*filter(None, chosen), *on_the_path) if os.path.isfile(path)
    )
    return hashed(list(map(_content_hash, paths)))


def _content_hash(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return short_hash(file.read())
    return ""
