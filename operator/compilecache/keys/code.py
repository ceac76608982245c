"""Hashes the code in a folder, by contents. Data is listed, and never opened."""

import os
import re
import stat
import time
from collections.abc import Collection
from typing import NamedTuple

from blake3 import blake3
from msgspec import Struct

from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.frameworks.units import DIGEST_SIZE
from compilecache.keys.code_hash import CodeFile, hash_of, hash_of_folder, is_among_outputs, without_repeats
from compilecache.keys.fetching import fetches_code
from compilecache.support.disk import open_models_file

_SOURCES = {"py", "pyc", "pyx", "pyz", "pex", "ipynb", "sh", "bash"}
_NATIVE = {"so", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "inc", "cu", "cuh", "hip", "ptx", "cubin", "whl", "egg"}
_SETTINGS = {"yaml", "yml", "toml", "ini", "cfg", "gin"}  # They count beside sources, and in a folder for them.
_SETTINGS_FOLDER = re.compile(r"/conf(igs?)?(/|$)")
_INSTALLED = re.compile(r"/(site|dist)-packages(/|$)")
# What programs derive from their code as they run.
_DERIVED = re.compile(
    r"__pycache__|\.git|\.ipynb_checkpoints|lost\+found|\.snapshot|\.compilecache|transformers_modules"
    r"|torchinductor_.*|torch_compile_(cache|debug)|wandb|mlruns|zero_to_fp32\.py"
)
_COMPILE_CACHES = tuple(place[1:] for each in FRAMEWORKS.values() for place in each.defaults if place.startswith("~"))
_DATA_LINK = re.compile(r"\.[A-Za-z][A-Za-z0-9]*$")
_MOST_WITHOUT_EXTENSION = 1000  # More than this in one folder are data, and not programs.
_SETTLED_AFTER = 2e9  # Nanoseconds. Until then, a second write may leave a file's times as they are.
_CHUNK = 1 << 20

_Stamp = tuple[int, int, int, int]


class Code(Struct, frozen=True):
    """The hashes of a folder's code. Each is empty if it has none."""

    sources: str = ""
    packages: str = ""  # Installed packages, and native code. They may bring another compiler or library.
    changed_at: int = 0  # The latest ctime of any of it, in nanoseconds.
    fetched_by: str = ""  # A script that the command names, and that installs or clones more code.


class _Listing(NamedTuple):
    files: list[str]  # Those that may be code.
    folders: list[str]
    links: list[str]  # Those that may lead to a folder.
    has_sources: bool
    has_packages: bool
    has_weights: bool


def is_code(name: str) -> bool:
    """Whether a file of this name would count if it lay beside a program."""
    return _extension(name) in _SOURCES | _NATIVE | _SETTINGS


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(path))


class CodeReader:
    """Reads one folder or file, again and again. It opens only what has changed since the last time."""

    def __init__(
        self,
        path: str,
        known_as: str = "",
        skipped: Collection[str] = (),
        *,
        is_a_volume: bool,
        scripts: Collection[str] = (),
    ) -> None:
        """`known_as` is the path at which the model has it, and `skipped` are folders by such paths.

        `scripts` are the file names of shell scripts that will run.
        No link is followed out of a volume. Elsewhere, hidden folders and Python environments are left out.
        """
        self._path = path
        self._known_as = (known_as or path).rstrip("/")
        self._skipped = skipped
        self._scripts = scripts
        self._is_a_volume = is_a_volume
        self._listings: dict[str, tuple[_Stamp, _Listing]] = {}
        self._digests: dict[str, tuple[_Stamp, str]] = {}

    def read(self, seconds: float, *, may_skip_private: bool) -> Code:
        """Raises OSError, also TimeoutError. `may_skip_private` says that the model can read no more than we can."""
        self._deadline, self._may_skip_private = time.monotonic() + seconds, may_skip_private
        self._top = os.path.realpath(self._path, strict=True)
        self._found: list[CodeFile] = []
        self._with_weights: set[str] = set()  # Folders.
        self._fetched_by = ""
        in_packages = is_installed(self._known_as)
        if os.path.isdir(self._top):
            self._walk(in_packages)
        elif is_code(self._known_as):
            self._add_file(self._top, f"/{os.path.basename(self._known_as)}", in_packages)
        files = without_repeats(self._found, self._with_weights)
        sources = hash_of(file for file in files if not file.is_a_package)
        packages = hash_of(file for file in files if file.is_a_package)
        return Code(sources, packages, max((file.ctime for file in files), default=0), self._fetched_by)

    def _walk(self, in_packages: bool) -> None:
        pending, visited, links = [(self._top, "", in_packages)], {self._top}, []
        while pending:
            path, name, in_packages = pending.pop()
            listing = self._listing(path, name)
            in_packages = in_packages or listing.has_packages
            is_output = is_among_outputs(f"{name}/")
            self._with_weights.update([name] if listing.has_weights else [])
            for file in listing.files:
                self._add_file(f"{path}/{file}", f"{name}/{file}", in_packages, is_output)
            pending += [(f"{path}/{folder}", f"{name}/{folder}", in_packages) for folder in listing.folders]
            for link in listing.links:
                target = self._resolved(f"{path}/{link}")
                if self._is_inside(target) or self._is_a_volume:
                    links.append((f"{path}/{link}", f"{name}/{link}", target))
                elif target not in visited and self._listing(target, f"{name}/{link}").has_sources:
                    visited.add(target)
                    pending.append((target, f"{name}/{link}", in_packages))
        self._add_links(links)

    def _add_links(self, links: list[tuple[str, str, str]]) -> None:
        """Counts a link such as `current -> v2` by the code that it chooses, or by its text if we cannot look there."""
        files = sorted(self._found) if links else []
        for path, name, target in links:
            self._check_the_time()
            chosen = (
                hash_of_folder(files, f"{target.removeprefix(self._top)}/")
                if self._is_inside(target)
                else os.readlink(path)
            )
            if chosen:
                ctime = os.lstat(path).st_ctime_ns
                self._found.append(CodeFile(name, chosen, ctime, is_a_copy=is_among_outputs(name)))

    def _listing(self, path: str, name: str) -> _Listing:
        self._check_the_time()
        try:
            stamp = _stamp(info := os.stat(path))
            if (known := self._listings.get(path)) and known[0] == stamp:
                return known[1]
            is_settled, listing = _is_settled(info), self._list(path, name)
        except OSError as error:
            self._raise_unless_harmless(error)
            return _Listing([], [], [], False, False, False)
        if is_settled:
            self._listings[path] = stamp, listing
        return listing

    def _list(self, path: str, name: str) -> _Listing:
        code, settings, programs, folders, links = (list[str]() for _ in range(5))
        has_weights = False
        with os.scandir(path) as entries:
            for number, entry in enumerate(entries):
                if not number % 1000:
                    self._check_the_time()
                extension = _extension(entry.name)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                elif extension in _SOURCES or extension in _NATIVE:
                    code += [] if _DERIVED.fullmatch(entry.name) else [entry.name]
                elif extension in _SETTINGS:
                    settings.append(entry.name)
                elif extension == "safetensors":
                    has_weights = True
                elif entry.is_symlink() and not _DATA_LINK.search(entry.name):
                    links.append(entry.name)
                elif not extension and len(programs) <= _MOST_WITHOUT_EXTENSION:
                    programs.append(entry.name)
        has_sources = any(_extension(file) in _SOURCES for file in code)
        if has_sources or _SETTINGS_FOLDER.search(self._known_as + name):
            code += settings
        if (has_sources or not name or name.endswith("/bin")) and len(programs) <= _MOST_WITHOUT_EXTENSION:
            code += programs
        has_packages = any(folder.endswith(".dist-info") for folder in folders)
        return _Listing(
            code,
            [each for each in folders if self._enters(path, each, f"{self._known_as}{name}/{each}")],
            links,
            has_sources,
            has_packages,
            has_weights,
        )

    def _enters(self, parent: str, name: str, known_as: str) -> bool:
        path = f"{parent.rstrip('/')}/{name}"
        if _DERIVED.fullmatch(name) or known_as in self._skipped or known_as.endswith(_COMPILE_CACHES):
            return False
        if self._is_a_volume:
            return True
        if parent == "/":  # A container's working folder may be the whole system.
            return os.path.exists(f"{path}/__init__.py")
        return not (
            name.startswith(".") or os.path.exists(f"{path}/pyvenv.cfg") or os.path.exists(f"{path}/conda-meta")
        )

    def _add_file(self, path: str, name: str, in_packages: bool, is_a_copy: bool = False) -> None:
        self._check_the_time()
        try:
            info = os.lstat(path)
            ctime = info.st_ctime_ns
            if stat.S_ISLNK(info.st_mode):
                if not self._is_inside(target := self._resolved(path)) and self._is_a_volume:
                    self._found.append(CodeFile(name, os.readlink(path), ctime, is_a_copy=is_a_copy))
                    return
                info = os.lstat(path := target)
            if stat.S_ISREG(info.st_mode) and (_extension(name) or _is_a_program(path, info)):
                is_a_package = in_packages or _extension(name) in _NATIVE
                ctime = max(ctime, info.st_ctime_ns)
                self._found.append(CodeFile(name, self._digest(path, info), ctime, is_a_package, is_a_copy))
                if os.path.basename(name) in self._scripts and _fetches(path):
                    self._fetched_by = os.path.basename(name)
        except OSError as error:
            self._raise_unless_harmless(error)

    def _digest(self, path: str, info: os.stat_result) -> str:
        if (known := self._digests.get(path)) and known[0] == _stamp(info):
            return known[1]
        is_settled, content = _is_settled(info), blake3()
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            while chunk := os.read(fd, min(info.st_size + 1, _CHUNK)):
                content.update(chunk)
                self._check_the_time()
        finally:
            os.close(fd)
        digest = content.hexdigest(DIGEST_SIZE)
        if is_settled:
            self._digests[path] = _stamp(info), digest
        return digest

    def _resolved(self, link: str) -> str:
        """Returns where a link leads. An absolute one may name the folder by the path that the model knows."""
        target = os.readlink(link)
        if target.startswith(f"{self._known_as}/"):
            target = self._top + target.removeprefix(self._known_as)
        return os.path.realpath(os.path.join(os.path.dirname(link), target))

    def _is_inside(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._top}/")

    def _check_the_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("it has too many files to list in time")

    def _raise_unless_harmless(self, error: OSError) -> None:
        is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
        if not (is_gone or (isinstance(error, PermissionError) and self._may_skip_private)):
            raise error


def _extension(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    if extension.isdigit() and ".so." in name:
        return "so"
    return extension if dot and "/" not in extension else ""


def _is_a_program(path: str, info: os.stat_result) -> bool:
    if not info.st_mode & 0o111:
        return False
    with open_models_file(os.fsencode(path)) as file:  # Some mounts make every file executable.
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def _fetches(path: str) -> bool:
    with open_models_file(os.fsencode(path)) as file:
        return fetches_code(file.read(_CHUNK).decode(errors="replace"))


def _stamp(info: os.stat_result) -> _Stamp:
    """Returns what shows that a file is untouched. No program can set its ctime back."""
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def _is_settled(info: os.stat_result) -> bool:
    return time.time_ns() - info.st_ctime_ns > _SETTLED_AFTER
