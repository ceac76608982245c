"""The observed factors of a local program: its arguments, its source, its Python's packages and the compilers."""

import math
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from compilecache.engine import ownership
from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot
from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.keys.arguments import argument_factors
from compilecache.keys.code import CodeReader, is_code, is_installed
from compilecache.keys.controllers import RANK_FACTORS
from compilecache.keys.fetching import fetches_code
from compilecache.keys.harmless import HarmlessSettings, is_checked_engine
from compilecache.keys.key import FETCHED, UNKNOWN, Key, hashed, matches_any
from compilecache.keys.rank import starts_several_ranks
from compilecache.local.toolchain import Python, compilers, is_python
from compilecache.support.text import printable, read_text
from compilecache.support.threads import Task

_LONGEST_READ = 10.0
_WORD_OF_A_SCRIPT = re.compile(r"""[^\s;&|<>()'"=]+""")
# A job's tasks share one key, as the processes of a launcher do. These flags only tell them how to meet.
_OF_ONE_TASK = (
    *RANK_FACTORS.split(),
    *("arg:--rdzv?id", "arg:--rdzv?endpoint", "arg:--master?addr", "arg:--master?port", "arg:--main?process?*"),
)
_LOCAL_RANK = re.compile(r"--local[-_]rank=\d+")  # A launcher's processes share one root, with us or without.


class Program:
    """Observes one program before it starts, and again before each save."""

    def __init__(
        self, cache: Cache, words: list[str], python: Python, *, has_source: bool, started_at: float = math.inf
    ) -> None:
        """`has_source` is False for a Python that reads its program from its input.

        `started_at` is the ctime from which a program that is running already may have read its code.
        """
        self._python, self._started_at = python, started_at
        has_ranks = _has_ranks(words)
        self._ignore = (*cache.settings.ignore, *(_OF_ONE_TASK if has_ranks else ()))
        self._fixed = _arguments(words, self._ignore) | ({} if has_source else {"code:-": UNKNOWN})
        if fetches_code(_shell_text(words)):
            self._fixed[FETCHED] = UNKNOWN
        self._places = _places_of_source(words, _named_code(words), python)
        own_caches = (os.environ.get(name, "") for each in FRAMEWORKS.values() for name in each.folders)
        caches = {os.path.realpath(path) for path in (str(cache.root), cache.backend.location, *own_caches) if path}
        counted = (path for path in self._places if not matches_any(f"code:{path}", cache.settings.ignore))
        self._readers = {path: CodeReader(path, skipped=caches, is_a_volume=False) for path in counted}
        self._readings: dict[str, Task[dict[str, str]]] = {}
        self.changed: dict[str, str] = {}  # The factors that have changed since the load, each as UNKNOWN.
        self.loaded_at = time.time()
        self._lock = threading.Lock()
        key = cache.key.with_observed(self._look())
        name = os.urandom(8).hex() if key.unknown else key.variant  # Then it equals no other, not even its last run.
        cache = cache.with_settings(is_checked_engine=is_checked_engine("", words, []), has_ranks=has_ranks)
        self.cache = structs.replace(cache, key=key, program=name)

    @classmethod
    def of_command(cls, cache: Cache, command: Sequence[str]) -> "Program":
        words = list(command)
        interpreter = _first_line(shutil.which(words[0]) or "").removeprefix("#!").split()
        python = Python.among([*words, *interpreter, *_WORD_OF_A_SCRIPT.findall(_shell_text(words))])
        return cls(cache, words, python, has_source=not (is_python(words[0]) and words[1:2] in ([], ["-"])))

    @classmethod
    def of_this_process(cls, cache: Cache, started_at: int) -> "Program":
        # A child that multiprocessing has spawned gets its parent's script and argv, and so its variant.
        mains = (getattr(sys.modules.get(name), "__file__", "") for name in ("__main__", "__mp_main__"))
        script = next(filter(None, mains), "")
        is_inline = sys.argv[:1] == ["-c"] and "-c" in sys.orig_argv
        words = sys.orig_argv[sys.orig_argv.index("-c") :] if is_inline else [script, *sys.argv[1:]]
        words = [word for word in words if not _LOCAL_RANK.fullmatch(word)]
        has_source = is_inline or os.path.isfile(script)
        return cls(cache, words, Python.this_one(), has_source=has_source, started_at=started_at)

    def checked(self, root: CacheRoot) -> Key:
        """Looks once more, and returns the key to save under. Nothing tells which version the program has read."""
        first = self.cache.key
        with self._lock:
            self.changed |= dict.fromkeys(dict(first.observed.items() ^ self._look().items()), UNKNOWN)
        if self.changed:
            ownership.disown(root)
        return first.with_observed(first.observed | self.changed)

    def _look(self) -> dict[str, str]:
        for path in self._readers:
            if path not in self._readings or self._readings[path].wait(0):
                self._readings[path] = Task(partial(self._code, path))
        factors = self._fixed | {
            "packages": self._python.packages(self._places, self._started_at),
            "compiler": compilers(),
        }
        for path, reading in self._readings.items():
            factors |= reading.result() if reading.wait(_LONGEST_READ) else {f"code:{path}": UNKNOWN}
        return {printable(name, 5000): value for name, value in factors.items() if not matches_any(name, self._ignore)}

    def _code(self, path: str) -> dict[str, str]:
        try:
            code = self._readers[path].read(_LONGEST_READ, may_skip_private=True)
        except FileNotFoundError:
            return {}
        except OSError:
            return {f"code:{path}": UNKNOWN}
        if code.changed_at > self._started_at:
            return {f"code:{path}": UNKNOWN}
        factors = {f"code:{path}": code.sources, f"packages:{path}": code.packages}
        return {name: value for name, value in factors.items() if value}


def _has_ranks(words: list[str]) -> bool:
    sizes = (os.environ.get(name, "1") for name in ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"))
    return any(size != "1" for size in sizes) or starts_several_ranks(_shell_text(words))


def _arguments(words: list[str], ignore: tuple[str, ...]) -> dict[str, str]:
    words = [os.fsencode(word).decode(errors="backslashreplace") for word in words]
    harmless = HarmlessSettings(f"\n{' '.join(words)}\n", ())
    values = argument_factors(words, "", harmless.flags_of, lambda factor: matches_any(factor, ignore))
    return {name: hashed(value) for name, value in values.items()}


def _named_code(words: list[str]) -> list[str]:
    """Returns the scripts and the files of settings that a command names, also inside `sh -c`."""
    named = {name for word in words for name in (word, *_WORD_OF_A_SCRIPT.findall(word)) if is_code(name)}
    # A script of the user's own may have no extension. One in a bin/ is a package's command.
    if "/" in words[0] and "/bin/" not in words[0] and _first_line(words[0]).startswith("#!"):
        named.add(words[0])
    return sorted({os.path.realpath(name) for name in named if os.path.isfile(name)})


def _places_of_source(words: list[str], scripts: list[str], python: Python) -> list[str]:
    """Returns the folders and files that the program's own code may come from."""
    settings = [path for path in scripts if is_code(path) and not path.endswith((".py", ".sh"))]
    folders = {os.path.dirname(path) for path in scripts if path not in settings and not is_installed(path)}
    folders.update([project for folder in folders if (project := _project_around(folder))])
    folders.update(python.source_folders())
    # `python -m` imports from the working folder, and so do tools such as uvicorn, make and pytest.
    runs_a_script = any(path.endswith(".py") for path in scripts) and {"-m", "-c"}.isdisjoint(words)
    if not (runs_a_script or os.path.basename(words[0]) in ("vllm", "sglang")):
        with suppress(FileNotFoundError):
            folders.add(os.getcwd())
    real = {os.path.realpath(folder) for folder in folders if os.path.exists(folder)}
    return sorted({folder for folder in real if not any(_reaches(other, folder) for other in real)}.union(settings))


def _project_around(folder: str) -> str:
    """Returns the checkout or the working folder above a script, which the script may add to its own sys.path."""
    for parent in map(str, Path(folder).parents):
        if parent in ("/", os.path.expanduser("~"), tempfile.gettempdir()):
            break
        is_a_checkout = any(os.path.exists(f"{parent}/{name}") for name in (".git", "pyproject.toml", "setup.py"))
        if is_a_checkout or parent == os.path.realpath("."):
            return parent
    return ""


def _shell_text(words: list[str]) -> str:
    """Returns a command and the shell scripts that it names, without their comments."""
    scripts = (path for path in _named_code(words) if path.endswith(".sh") or _first_line(path).rstrip().endswith("sh"))
    return re.sub(r"(?m)^[ \t]*#.*", "", "\n".join([" ".join(words), *map(read_text, scripts)]))


def _reaches(outer: str, inner: str) -> bool:
    """Whether a reader of one folder comes to the other. It enters no hidden folder."""
    return inner.startswith(f"{outer}/") and "/." not in inner.removeprefix(outer)


def _first_line(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.readline(1000)
    return ""
