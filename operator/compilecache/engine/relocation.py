"""vLLM keeps Inductor's cache in a folder named by its own key, so after most changes it looks in an empty one.

It makes that folder before it traces the model, which is seconds before it wants a kernel. In that time we link in the
kernels from its other folders.
"""

import os
import re
import stat
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from compilecache.engine.cache import Cache
from compilecache.engine.root import Ledger, is_inherited, is_unchanged, moves
from compilecache.frameworks.declarations.engines import VLLM_HASH_FOLDERS
from compilecache.frameworks.scan import LocalUnit
from compilecache.frameworks.units import Unit, ancestors
from compilecache.keys.reuse import Difference, refusal
from compilecache.protocol.outcomes import CacheError
from compilecache.support.threads import Task

_PARENT = f"vllm/{VLLM_HASH_FOLDERS}".encode()
_IN_A_HASH_FOLDER = re.compile(rb"(%s/[^/]+)(/.+)" % _PARENT, re.S)
_INTERVAL = 0.2
_ANOTHER_FOLDER = Difference(relevant=("vLLM's own key",))


def split(path: bytes) -> tuple[bytes, bytes]:
    """Splits a path into vLLM's hash folder and the rest. For a path outside those folders, the first part is empty."""
    match = _IN_A_HASH_FOLDER.fullmatch(path)
    return (match[1], match[2]) if match else (b"", path)


def folders_in_use(units: Iterable[Unit], ledger: Ledger) -> dict[bytes, bool]:
    """Returns, for each hash folder, whether it holds more than was inherited."""
    in_use: dict[bytes, bool] = defaultdict(bool)
    for unit in units:
        if unit.name.startswith(_PARENT) and (folder := split(unit.name)[0]) and unit.files:
            in_use[folder] |= not is_inherited(unit.name, ledger)
    return dict(in_use)


def start(cache: Cache) -> threading.Event:
    """Watches for new hash folders on a thread, until the returned event is set. Call it after the load."""
    stopped, relocator = threading.Event(), Relocator(cache)

    def watch() -> None:
        while not stopped.wait(_INTERVAL):
            with suppress(OSError, CacheError):  # vLLM then builds its kernels, which is reported as Recompiled.
                relocator.fill_new_folders()

    if relocator.known_folders:
        Task(watch)
    return stopped


class Relocator:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.known_folders = {split(name)[0] for name in cache.read_ledger()} - {b""}

    def fill_new_folders(self) -> None:
        """Links the kernels into each new hash folder. If there is none, it costs one listing."""
        listing = os.listdir(b"%s/%s" % (self._cache.root.path, _PARENT))
        for folder in {b"%s/%s" % (_PARENT, name) for name in listing} - self.known_folders:
            self.known_folders.add(folder)
            self._fill(folder)

    def _fill(self, folder: bytes) -> None:
        root = self._cache.root
        with root.locked(self._cache.settings.load_timeout), moves.staging_area(root) as staging:
            ledger, local = self._cache.read_ledger(), root.scan().units
            sources = {folder + split(unit.name)[1]: unit for unit in local.values() if self._may_move(unit, ledger)}
            os.mkdir(staging)
            for name in sources.keys() - local.keys():
                linked = self._link(sources[name], folder, staging)
                # The link takes its source's record, so it too counts as inherited, and as purged after a purge.
                ledger[name] = structs.replace(ledger[sources[name].name], fingerprint=linked.fingerprint())
            moves.add_missing(staging, root)
            self._cache.write_ledger(ledger)

    def _may_move(self, unit: LocalUnit, ledger: Ledger) -> bool:
        """Whether a unit may be linked.

        It must be unchanged, and so whole. Triton's kernels name their folder, and stay.
        """
        folder, rest = split(unit.name)
        if not folder or rest.startswith(b"/inductor_cache/triton/") or not is_unchanged(unit, ledger):
            return False
        return not refusal(unit, unit.rule, _ANOTHER_FOLDER, structs.replace(self._cache.policy, inherit=True))

    def _link(self, unit: Unit, folder: bytes, staging: bytes) -> Unit:
        """Hard-links a unit into the staging folder, and returns it as it will be in `folder`."""
        files = [entry for entry in unit.entries if stat.S_ISREG(entry.mode)]
        moved = [structs.replace(entry, path=folder + split(entry.path)[1]) for entry in files]
        for parent in sorted(ancestors(entry.path for entry in moved)):
            with suppress(FileExistsError):
                os.mkdir(path := b"%s/%s" % (staging, parent))
                if self._cache.settings.any_uid:
                    os.chmod(path, 0o777)
        for old, new in zip(files, moved, strict=True):
            source = b"%s/%s" % (self._cache.root.path, old.path)
            os.link(source, b"%s/%s" % (staging, new.path), follow_symlinks=False)
        return Unit(folder + split(unit.name)[1], moved)
