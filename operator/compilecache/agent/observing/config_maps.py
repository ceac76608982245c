"""The factors that a pod's ConfigMaps give. The agent reads them as files, and `inject --diff` from manifests."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, field

from compilecache.frameworks.units import short_hash
from compilecache.keys.fetching import fetches_code
from compilecache.keys.key import FETCHED, UNKNOWN, hashed, matches_any
from compilecache.protocol.pod_config import Observed, ObservedVariables, ObservedVolume

_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|z)?sh\b")


class File(NamedTuple):
    name: str  # From the path that was asked for. Empty if that is the file itself.
    content: bytes
    changed_at: int = 0


FilesAt = Callable[[str], Iterable[File]]


class Look(Struct):
    """The observed factors at one moment, but for the image."""

    factors: dict[str, str] = field(default_factory=dict)
    changed_at: dict[str, int] = field(default_factory=dict)  # Each one's latest ctime.
    causes: dict[str, str] = field(default_factory=dict)  # Why a factor is UNKNOWN.

    def add(self, name: str, value: str, changed_at: int) -> None:
        if value:
            self.factors[name], self.changed_at[name] = value, changed_at

    def add_unknown(self, name: str, cause: str) -> None:
        self.factors[name], self.causes[name] = UNKNOWN, cause

    def ignore(self, patterns: tuple[str, ...]) -> None:
        """Leaves factors out. As in a spec, env:NAME also stands for that variable in another container."""
        for name in list(self.factors):
            if matches_any(name, patterns) or matches_any(re.sub(r"^(init|sidecar):[^/]*/", "", name), patterns):
                del self.factors[name]


def is_another_containers(factor: str) -> bool:
    return factor.startswith(("init:", "sidecar:"))


def mounted_files(path: str, name: str = "") -> Iterator[File]:
    """Yields a ConfigMap's files. The kubelet's own begin with two dots."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if os.path.isdir(path):
            for child in (child for child in os.listdir(path) if not child.startswith("..")):
                yield from mounted_files(f"{path}/{child}", f"{name}/{child}".lstrip("/"))
        else:
            with open(path, "rb") as file:
                yield File(name, file.read(), os.fstat(file.fileno()).st_ctime_ns)


def look_at_config(observed: Observed, files_at: FilesAt = mounted_files) -> Look:
    look = Look()
    if observed.fetches:
        look.add_unknown(FETCHED, "the command installs or clones code when it starts")
    for volume in observed.config:
        try:
            _add_volume(look, volume, sorted(files_at(volume.path)))
        except OSError as error:
            look.add_unknown(volume.factor, f"it cannot be read: {error.strerror}")
    for variables in observed.variables:
        try:
            _add_variables(look, variables, files_at)
        except OSError as error:
            look.add_unknown(f"{variables.owner}envFrom", f"it cannot be read: {error.strerror}")
    look.ignore(observed.ignore)
    return look


def _add_volume(look: Look, volume: ObservedVolume, files: list[File]) -> None:
    if not files:
        return
    contents = [(os.fsencode(file.name), short_hash(file.content)) for file in files]
    look.add(volume.factor, hashed(contents), max(file.changed_at for file in files))
    is_the_models = volume.factor.startswith("config:")  # What another container fetches, we find on its volume.
    scripts = (
        file for file in files if (file.name or volume.factor).endswith(".sh") or _SHELL_SCRIPT.match(file.content)
    )
    if is_the_models and any(fetches_code(script.content.decode(errors="replace")) for script in scripts):
        look.add_unknown(FETCHED, f"a script in {volume.factor} installs or clones code")


def _add_variables(look: Look, variables: ObservedVariables, files_at: FilesAt) -> None:
    # The last one wins, as in envFrom.
    offered = {prefix + file.name: file for folder, prefix in variables.folders for file in files_at(folder)}
    found = {
        name: file
        for name, file in offered.items()
        if matches_any(name, variables.counted) or not matches_any(name, variables.left_out)
    }
    found |= {name: file for name, path in variables.files.items() for file in files_at(path)}
    for name, file in found.items():
        look.add(
            f"{variables.owner}env:{name}", hashed(file.content.decode(errors="backslashreplace")), file.changed_at
        )
