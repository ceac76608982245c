"""A cache root on local disk, and what we keep in it: scratch folders and ledgers."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cached_property

import msgspec
from msgspec import Struct

from compilecache.frameworks.declarations import ExtraUnits
from compilecache.frameworks.rules import Rules
from compilecache.frameworks.scan import Tree, scan
from compilecache.frameworks.units import STATE_FOLDER, Unit, digest
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.layer.format import StoredUnit
from compilecache.support.disk import try_lock


class Origin(IntEnum):
    """How a root came by a unit."""

    OWN = 0  # It was compiled here, or inherited from another key.
    LOADED = 1
    PICKED_UP = 2  # While the model was running.

    @classmethod
    def _missing_(cls, _: object) -> "Origin":
        return cls.LOADED  # The ledgers of earlier releases have more numbers for that.


class Record(Struct, array_like=True, gc=False, frozen=True):
    """The stored version that a local unit descends from, and how the unit looked when the two were equal."""

    generation: int
    revision: int
    digest: bytes
    fingerprint: bytes
    age: int
    origin: Origin = Origin.OWN
    round: int = 0

    @classmethod
    def of(cls, unit: StoredUnit, generation: int, origin: Origin = Origin.OWN) -> "Record":
        return cls(generation, unit.revision, unit.digest, unit.fingerprint(), unit.age, origin, unit.round)

    @classmethod
    def never_stored(cls, generation: int, revision: int = 0) -> "Record":
        """Returns the record of a unit that was compiled here while the store held another pod's version of it."""
        return cls(generation, revision, digest=b"", fingerprint=b"", age=0)

    @property
    def is_restored(self) -> bool:
        return self.origin != Origin.OWN or bool(self.age)

    def inherited(self) -> "Record":
        """Returns the record under a key that the unit was not built for."""
        return Record(self.generation, 1, self.digest, self.fingerprint, self.age + 1)


Ledger = dict[bytes, Record]
SEEDED = "seeded"  # The scope of a ledger that is no key's.


def is_inherited(name: bytes, ledger: Ledger) -> bool:
    return name in ledger and bool(ledger[name].age)


def is_unchanged(unit: Unit, ledger: Ledger) -> bool:
    """Whether the unit still looks as it did when it was recorded."""
    return unit.name in ledger and ledger[unit.name].fingerprint == unit.fingerprint()


class CacheRoot:
    def __init__(self, path: str, extras: ExtraUnits = ()) -> None:
        self.extras = extras
        self.path = os.fsencode(os.path.abspath(path))
        self.state = os.path.join(self.path, STATE_FOLDER)
        self.previous = self.state + b"/previous"  # The files of the key that used the root before this one.
        self.waiting = self.state + b"/waiting"  # In a pod: files that are hidden until its key is known.
        self.joint = self.state + b"/joint"  # In a rank's pod: those that are hidden until all ranks have theirs.

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.extras)

    def __str__(self) -> str:
        return os.fsdecode(self.path)

    def scan(self, exclude: Sequence[str] = ()) -> Tree:
        """Scans the root, and leaves out the units that are still as the image seeded them. Every pod has those."""
        tree = scan(self.path, exclude, self.extras)
        for name, record in self.read_ledger(SEEDED).items():
            if (unit := tree.units.get(name)) and unit.fingerprint() == record.fingerprint:
                del tree.units[name]
        return tree

    def scan_with_seeds(self) -> Tree:
        """Scans the whole root. A load needs this, so that it mixes no stored unit with a seeded one."""
        return scan(self.path, (), self.extras)

    @contextmanager
    def locked(self, timeout: float = 120) -> Iterator[None]:
        """Keeps two of our processes from working on one root. Compilers know nothing of it."""
        os.makedirs(self.state, exist_ok=True)
        # It locks the folder itself, which any uid can open. Importing filelock would take a fifth of a small load.
        fd, deadline = os.open(self.state, os.O_RDONLY), time.monotonic() + timeout
        try:
            while not try_lock(fd):
                if time.monotonic() > deadline:
                    raise CacheError(ErrorReason.TIMED_OUT, f"another compilecache process is still working on {self}")
                time.sleep(0.02)
            yield
        finally:
            with suppress(OSError):  # A child that was forked meanwhile would otherwise keep the lock.
                fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)

    def refuse_home_or_checkout(self) -> None:
        """Raises if the root is too dangerous to empty. ~/src, with vllm and triton in it, looks much like a root."""
        real, home = os.path.realpath(str(self)), os.path.realpath(os.path.expanduser("~"))
        children = os.listdir(real) if os.path.isdir(real) else []
        if (home + "/").startswith(real.rstrip("/") + "/") or any(
            os.path.lexists(f"{real}/{name}/.git") for name in [".", *children]
        ):
            raise CacheError(
                ErrorReason.LOCAL_ERROR, f"{self} is not a cache root: it holds your home or a git checkout"
            )

    @contextmanager
    def private_root(self) -> Iterator["CacheRoot"]:
        """Yields a root that lasts for the block. It is locked meanwhile, to tell it from those of killed processes."""
        with self.locked():
            self.remove_abandoned_roots()
            fd = os.open(path := self.new_folder(b"replica"), os.O_RDONLY)
            try_lock(fd)
        try:
            yield CacheRoot(os.fsdecode(path))
        finally:
            remove_tree(path)
            os.close(fd)

    def remove_abandoned_roots(self) -> None:
        for path in self.state_paths(b"replica"):
            with suppress(OSError):
                fd = os.open(path, os.O_RDONLY)
                if try_lock(fd):
                    remove_tree(path)
                os.close(fd)

    def new_folder(self, purpose: bytes) -> bytes:
        path = b"%s/%s-%s" % (self.state, purpose, os.urandom(6).hex().encode())
        os.mkdir(path)
        return path

    def state_paths(self, purpose: bytes) -> list[bytes]:
        return [b"%s/%s" % (self.state, name) for name in os.listdir(self.state) if name.startswith(purpose + b"-")]

    def read_ledger(self, scope: str) -> Ledger:
        return read_ledger_at(self.ledger_path(scope))

    def write_ledger(self, scope: str, ledger: Ledger) -> None:
        path = self.ledger_path(scope)
        with suppress(OSError):
            with open(path + b".new", "wb") as file:
                file.write(msgspec.msgpack.encode(ledger))
            os.replace(path + b".new", path)

    def ledger_path(self, scope: str) -> bytes:
        return b"%s/ledger-%s" % (self.state, digest(os.fsencode(scope)).hex().encode())


def read_ledger_at(path: bytes) -> Ledger:
    try:
        with open(path, "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=Ledger)
    except (OSError, ValueError):
        return {}  # Without it, a saver still adds what the store lacks.


def remove_path(path: bytes, keep_top: bool = False) -> None:
    """As `remove_tree`, for what may be a file or a link too."""
    with suppress(OSError):
        os.unlink(path)
    remove_tree(path, keep_top)


def remove_tree(path: bytes, keep_top: bool = False) -> None:
    """Removes as much as it can, read-only folders included. It follows no link."""
    folders = [] if os.path.islink(path) else [path]
    for folder in folders:
        with suppress(OSError):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
        with suppress(OSError), os.scandir(folder) as listing:
            for item in listing:
                if item.is_dir(follow_symlinks=False):
                    folders.append(item.path)
                else:
                    with suppress(OSError):
                        os.unlink(item.path)
    for folder in reversed(folders[keep_top:]):
        with suppress(OSError):
            os.rmdir(folder)
