"""The files that list which graphs a rank had in a run. They are units, saved in one layer with those graphs."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from compilecache.agent.observing.activity import Activity
from compilecache.engine import ranks
from compilecache.engine.cache import Cache
from compilecache.frameworks.declarations import GRAPH_SETS
from compilecache.frameworks.scan import LocalUnit
from compilecache.keys.reuse import is_joint
from compilecache.protocol.ranks import LATEST_WORD, GraphSet, Word
from compilecache.support.disk import open_models_file

_WRITTEN_AGO = 60  # It gets this age, so that it waits for no quiet.
_MARGIN = 2  # A model may be this many times quicker in its next run, and still find its word there.
_WORTH_A_SAVE = 0.75  # How much sooner the word must come, before a run with no new graph says so.


class StoredSet(Struct, frozen=True):
    summary: GraphSet
    graphs: dict[bytes, int]  # With the number of entries of each. A graph gains a file for each new shape.
    written_at: float

    @property
    def units(self) -> set[bytes]:
        return {_name(self.summary.run), *self.graphs}


def whole_ones(folder: bytes, units: Mapping[bytes, LocalUnit]) -> list[StoredSet]:
    """Returns the sets of which all graphs are among the units, the latest first."""
    found = (_read(folder, name) for name, unit in units.items() if unit.framework == GRAPH_SETS.name)
    present = _counted(units.values())
    whole = [each for each in found if each and each.graphs.items() <= present.items()]
    return sorted(whole, key=lambda each: (each.summary.newest, each.written_at), reverse=True)


class Recorder:
    """Writes this run's set, whenever that has news."""

    def __init__(self) -> None:
        self._written: StoredSet | None = None

    def update(self, cache: Cache, word: Word, settled_at: float, age: float, is_last: bool) -> None:
        """`age` is the model's, and `settled_at` when all ranks were last known to have finished compiling."""
        now, units = cache.clock.now(), cache.root.scan(cache.settings.exclude).units.values()
        # The others never wait for a word.
        joint = [unit for unit in units if is_joint(unit, unit.rule) and unit.framework != GRAPH_SETS.name]
        graphs = ranks.graphs_among(joint)
        names = _counted(graphs)
        given = _read(cache.root.path, _name(word.graphs)) if word.graphs else None
        has_news = not names.items() <= (given.graphs if given else {}).items()
        # A cold run shows only when its first file was finished. A warm one shows when that was looked for.
        latest_word = min(Activity(cache, now - age).first_use(joint) / _MARGIN, LATEST_WORD)
        is_quicker = latest_word < word.latest * _WORTH_A_SAVE
        if not (has_news or is_quicker or word.all_record) or not ranks.have_settled(graphs, settled_at, now):
            return
        if not graphs and settled_at < now - age and age < ranks.LONGEST_LAG:  # It may yet build some.
            return
        until = max(settled_at, now - ranks.LONGEST_LAG / 2)
        summary = GraphSet(word.run, ranks.newest(graphs), until, word.ranks, latest_word)
        own, old = StoredSet(summary, names, now), self._written
        if old and (old.summary.run, old.graphs) == (word.run, names) and not is_last:
            # Another rank may have built more since. We say ever more rarely that we have had nothing to add.
            is_outdated = until - old.summary.complete_until > max(ranks.LONGEST_LAG, age / 2)
            is_quicker = latest_word < old.summary.latest_word * _WORTH_A_SAVE
            if not (is_outdated or is_quicker or settled_at > old.summary.complete_until):
                return
        _write(cache.root.path, own)
        self._written = own


def _counted(graphs: Iterable[LocalUnit]) -> dict[bytes, int]:
    return {unit.name: len(unit.entries) for unit in graphs}


def _name(run: str) -> bytes:
    return f"{GRAPH_SETS.name}/{run}".encode()


def _read(folder: bytes, name: bytes) -> StoredSet | None:
    with suppress(OSError, ValueError), open_models_file(b"%s/%s" % (folder, name)) as file:
        return msgspec.msgpack.decode(file.read(), type=StoredSet)
    return None


def _write(root: bytes, own: StoredSet) -> None:
    """The model can write to the root, so no link there is followed."""
    with suppress(FileExistsError):
        os.mkdir(b"%s/%s" % (root, GRAPH_SETS.name.encode()))
    folder = os.open(b"%s/%s" % (root, GRAPH_SETS.name.encode()), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        temporary = f".staging-{os.urandom(6).hex()}"
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder), "wb") as file:
            file.write(msgspec.msgpack.encode(own))
        os.utime(temporary, (own.written_at - _WRITTEN_AGO,) * 2, dir_fd=folder, follow_symlinks=False)
        os.rename(temporary, own.summary.run, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(folder)
