"""A rank's part in its group. Its joint files stay hidden until the operator says that every rank has its own."""

import os
import threading
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec import Struct, field, structs

from compilecache.agent.observing import waiting
from compilecache.agent.observing.activity import Activity, reset_access_times
from compilecache.agent.ranks import graph_sets, joint
from compilecache.engine import ranks
from compilecache.engine.cache import Cache, Deadline
from compilecache.engine.load import load
from compilecache.engine.root import CacheRoot, Ledger, remove_tree
from compilecache.frameworks.declarations import GRAPH_SETS
from compilecache.frameworks.scan import LocalUnit
from compilecache.frameworks.units import short_hash, totals
from compilecache.keys.key import UNKNOWN
from compilecache.keys.reuse import difference, refusal
from compilecache.protocol.outcomes import CacheError
from compilecache.protocol.ranks import MOST_SETS, GraphSet, Offer, Word
from compilecache.store.names import Kind
from compilecache.support.quantities import counted
from compilecache.support.text import decoded, printable, read_text

_EDITED = "its code or ConfigMap changed before they were read"


class _State(Struct):
    """Of the model's latest start. It outlives the sidecar's process."""

    held: dict[str, str]  # The observed factors that the hidden files were loaded or built under.
    # JAX's entries under the latest word. Other ranks may still be using them, so we offer them again.
    agreed: list[bytes] = []
    start: str = field(default_factory=lambda: os.urandom(8).hex())  # A new one has the rank ask for a new word.
    word: Word | None = None
    shown: GraphSet | None = None  # The graphs under that word.
    shown_names: list[bytes] = []
    shown_under: dict[str, str] = {}  # The observed factors that they are known to hold for.
    reads_show: bool = False  # Otherwise a file that looks unread may have been read.
    withheld: str = ""
    recalled_for: str = ""  # Why it has given back all of an earlier word in this start.


class Rank:
    def __init__(self, root: CacheRoot) -> None:
        self._path = os.fsdecode(root.state) + "/rank"
        self._state = decoded(read_text(self._path), _State) or _State({})
        self._lock = threading.Lock()
        self._records: Ledger = {}  # Of files that were shown, until they are sure to be in the ledger.

    @property
    def start(self) -> str:
        return self._state.start

    @property
    def word(self) -> Word | None:
        return self._state.word

    @property
    def withheld(self) -> str:
        return self._state.withheld

    def stage(self, cache: Cache) -> int:
        """Takes the joint files from among those that the loader has left waiting, and returns their number."""
        source = waiting.hidden(cache)
        units = joint.units_in(source)
        waiting.pass_on(source, joint.hidden(cache), units)
        self._keep(_State(cache.key.observed, self._state.agreed))
        return totals(units).files

    def start_again(self, cache: Cache, started_at: float) -> None:
        """Hides the joint files of a model that has restarted. Each rank may have got to another point."""
        with self._lock:
            joint.hide_again(cache, started_at, spares_what_was_read=False)
            held = cache.key.observed
            if not self.word:  # Then the folder also has what was hidden for the earlier start.
                held = held | dict.fromkeys(dict(held.items() ^ self._state.held.items()), UNKNOWN)
            self._keep(_State(held, self._state.agreed))

    def restage_if_needed(self, cache: Cache) -> None:
        """Loads anew if the hidden files are another variant's, and the store has ours, as after a rollback."""
        start = self.start
        if self._state.held == cache.key.observed or cache.key.unknown:
            return
        # Not under our lock, since the store may hang while the model restarts.
        with suppress(CacheError), cache.root.private_root() as root:
            items = Deadline("listing", cache.settings.load_timeout, cache.clock).run(cache.key_folder.items)
            if any(item.kind == Kind.LAYER for item in items):
                load(loaded := waiting.hidden(cache, root.path))
                with self._lock:
                    if start == self.start and not (self.word or self.withheld):
                        remove_tree(cache.root.joint)
                        waiting.pass_on(loaded, joint.hidden(cache), joint.units_in(loaded))
                        self._keep(structs.replace(self._state, held=cache.key.observed))

    def has_begun(self, cache: Cache) -> bool:
        """Whether the model has built a joint unit of its own."""
        return any(unit.files and unit.framework != GRAPH_SETS.name for unit in joint.units_in(cache))

    def offer(self, cache: Cache) -> Offer:
        with self._lock:
            if word := self.word:
                sets = (self._state.shown,) if self._state.shown else ()
                entries = (word.entries,) if word.entries and not word.is_recalled else ()
                offer = Offer(self.start, sets, entries, has_interim=word.is_interim)
                recalls = bool(word.graphs) and not (self._state.shown or word.is_recalled)
                return structs.replace(offer, has_final=word.is_final, recalls=recalls)
            usable = self._usable(cache)
            graphs = [each.summary for each in graph_sets.whole_ones(cache.root.joint, usable)]
            return Offer(self.start, tuple(graphs[:MOST_SETS]), tuple(self._entries(usable)))

    def obey(self, cache: Cache, start: str, word: Word, started_at: float) -> None:
        """It takes no lock of the root, which a save may hold for minutes while the other ranks go ahead."""
        with self._lock:
            if start == self.start and not self.word:
                self._show(cache, word)
            elif start == self.start and self.word and self.word.is_interim and word.is_final:
                self._take_back(cache, self.word, word, started_at)

    def has_unread_files(self, cache: Cache, started_at: float) -> bool:
        return bool(joint.unread(cache, [*self._state.shown_names, *self._state.agreed], started_at))

    def has_used_nothing(self, cache: Cache, started_at: float) -> bool:
        """Whether the model has surely neither read nor built a joint unit, as while it waits for another rank."""
        units = (unit for unit in joint.units_in(cache) if unit.framework != GRAPH_SETS.name)
        return self._state.reads_show and not any(map(Activity(cache, started_at).has_used, units))

    def follow_the_key(self, cache: Cache, started_at: float) -> None:
        """Gives the unread graphs back if the key has changed. The next offer then recalls the other ranks' too."""
        with self._lock:
            state = self._state
            if state.shown and state.shown_under != cache.key.observed:
                if unread := joint.unread(cache, state.shown_names, started_at):
                    waiting.hide(cache, joint.is_a_graph, started_at, spares_what_was_read=True)
                    withheld = self.withheld or _went_without(len(unread), 0, _EDITED)
                    state = structs.replace(state, shown=None, withheld=withheld)
                self._keep(structs.replace(state, shown_under=cache.key.observed))

    def recall(self, cache: Cache, start: str, word: Word, started_at: float) -> None:
        """Hides what the model has not read. If that is all, the rank makes a new offer, as if it had just started."""
        with self._lock:
            state = self._state
            if start != self.start or not state.word:
                return
            joint.hide_again(cache, started_at, spares_what_was_read=True)
            if self.has_used_nothing(cache, started_at):
                self._keep(_State(cache.key.observed, state.agreed, withheld=self.withheld, recalled_for=word.why_not))
                return
            graphs, entries = (joint.unread(cache, names, started_at) for names in (state.shown_names, state.agreed))
            withheld = self.withheld or _went_without(len(graphs), len(entries), word.why_not)
            recalled = structs.replace(state.word, is_recalled=True, why_not=word.why_not)
            self._keep(structs.replace(state, word=recalled, shown=None, withheld=withheld))

    def mend_ledger(self, cache: Cache) -> None:
        """Puts back the records that a save may have overwritten, if it was under way when the word came."""
        with self._lock:
            records = dict(self._records)
        if records:
            with cache.root.locked(cache.settings.save_timeout):
                cache.write_ledger(cache.read_ledger() | records)
            with self._lock:
                self._records = {} if self._records == records else self._records

    def go_without(self, cache: Cache, why: str) -> None:
        """Deletes the hidden files while there is no word yet."""
        with self._lock:
            if not self.word:
                withheld = self._withheld_of(self._usable(cache).values(), Word(why_not=why))
                remove_tree(cache.root.joint)
                self._keep(structs.replace(self._state, withheld=withheld))

    def _show(self, cache: Cache, word: Word) -> None:
        """Shows the files that the word names, and deletes the others."""
        units, usable = joint.hidden(cache).root.scan().units, self._usable(cache)
        entries = self._entries(usable).get(word.entries, [])
        sets = graph_sets.whole_ones(cache.root.joint, usable)
        graphs = next((each for each in sets if each.summary.run == word.graphs), None)
        names = {*entries, *(graphs.units if graphs else ())}
        self._records = {name: record for name, record in joint.hidden(cache).read_ledger().items() if name in names}
        reads_show = reset_access_times(joint.hidden(cache).root, [units[name] for name in names & units.keys()])
        waiting.show(cache, cache.root.joint, units, units.keys() - names, cache.root.scan())
        self._keep(
            structs.replace(
                self._state,
                word=word,
                agreed=entries,
                shown=graphs.summary if graphs else None,
                shown_names=list(graphs.graphs) if graphs else [],
                shown_under=cache.key.observed,
                reads_show=reads_show,
                withheld=self._withheld_of(usable.values(), word),
            )
        )

    def _take_back(self, cache: Cache, interim: Word, word: Word, started_at: float) -> None:
        """Deletes what the final word does not name. The model is still waiting for the rank that started last."""

        def must_go(unit: LocalUnit) -> bool:
            is_kept = word.entries == interim.entries if joint.is_an_entry(unit) else word.graphs == interim.graphs
            return joint.is_joint(unit) and not is_kept

        withheld = self.withheld
        if lost := [unit for unit in joint.units_in(cache) if unit.files and must_go(unit)]:
            withheld = _withheld(lost, word)
            waiting.hide(cache, must_go, started_at)
        agreed = self._state.agreed if word.entries else []
        self._keep(structs.replace(self._state, word=word, agreed=agreed, withheld=withheld))

    def _withheld_of(self, usable: Collection[LocalUnit], word: Word) -> str:
        why = self._state.recalled_for or word.why_not
        return self.withheld or _withheld(usable, structs.replace(word, why_not=why))

    def _usable(self, cache: Cache) -> dict[bytes, LocalUnit]:
        differs = difference(cache.key, cache.key.with_observed(self._state.held))
        units = joint.hidden(cache).root.scan().units.values()
        return {unit.name: unit for unit in units if unit.files and not refusal(unit, unit.rule, differs, cache.policy)}

    def _entries(self, usable: dict[bytes, LocalUnit]) -> dict[str, list[bytes]]:
        """Returns the sets of JAX's entries that we could use, by their ids."""
        everything = sorted(name for name, unit in usable.items() if joint.is_an_entry(unit))
        sets = (names for names in (everything, self._state.agreed) if names and usable.keys() >= set(names))
        return {short_hash(b"\0".join(names)): names for names in sets}

    def _keep(self, state: _State) -> None:
        self._state = state
        with suppress(OSError):
            with open(self._path + ".new", "wb") as file:
                file.write(msgspec.json.encode(state))
            os.replace(file.name, self._path)


def _withheld(usable: Collection[LocalUnit], word: Word) -> str:
    graphs = 0 if word.graphs else len(ranks.graphs_among(usable))
    entries = 0 if word.entries else len(list(filter(joint.is_an_entry, usable)))
    return _went_without(graphs, entries, word.why_not)


def _went_without(graphs: int, entries: int, why: str) -> str:
    lost = [counted(graphs, "graph")] * bool(graphs) + [f"{entries:,} of JAX's entries"] * bool(entries)
    return printable(f"it went without {' and '.join(lost)}, because {why}", 300) if lost else ""
