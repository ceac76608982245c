"""Finds and hides the joint units of a cache root: those that all ranks must have, or none."""

import os
from functools import partial

from compilecache.agent.observing import waiting
from compilecache.agent.observing.activity import Activity
from compilecache.engine import ranks
from compilecache.engine.cache import Cache
from compilecache.engine.root import is_unchanged
from compilecache.frameworks.layout import Reuse
from compilecache.frameworks.scan import LocalUnit
from compilecache.keys import reuse


def unread(cache: Cache, shown: list[bytes], started_at: float) -> set[bytes]:
    """Returns those that the model has not read. They may be gone by now."""
    return set(shown) - {unit.name for unit in filter(Activity(cache, started_at).has_used, units_in(cache))}


def hide_again(cache: Cache, started_at: float, *, spares_what_was_read: bool) -> None:
    staged = hidden(cache)
    hide = partial(waiting.hide, cache, started_at=started_at, spares_what_was_read=spares_what_was_read)
    # The model may have built a unit that was hidden meanwhile. The hidden one is what the other ranks have.
    if already_hidden := {unit.name for unit in units_in(staged) if unit.files}:
        hide(lambda unit: unit.name in already_hidden)
    hide(is_joint, keep_in=cache.root.joint)
    os.makedirs(staged.root.state, exist_ok=True)
    staged.write_ledger(staged.read_ledger() | cache.read_ledger())


def hidden(cache: Cache) -> Cache:
    return waiting.hidden(cache, cache.root.joint)


def units_in(cache: Cache) -> list[LocalUnit]:
    return list(filter(is_joint, cache.root.scan().units.values()))


def is_joint(unit: LocalUnit) -> bool:
    return reuse.is_joint(unit, unit.rule)


def is_a_graph(unit: LocalUnit) -> bool:
    return is_joint(unit) and ranks.is_a_graph(unit)


def is_an_entry(unit: LocalUnit) -> bool:
    """Whether one rank wrote it for all. What is not valid for any rank is never shown."""
    return unit.rule.written_by_one_rank and unit.rule.reuse != Reuse.EXACT_KEY


def drop_unsaved_graphs(cache: Cache, started_at: float) -> None:
    """For the ranks within one container, which has restarted. Only what was saved is known to be every rank's."""
    ledger = cache.read_ledger()
    graphs = ranks.graphs_among(cache.root.scan().units.values())
    # A saved graph that has gained a shape goes whole, and so the other ranks' must go too.
    all_go = any(unit.name in ledger and not is_unchanged(unit, ledger) for unit in graphs)
    waiting.hide(cache, lambda unit: ranks.is_built_together(unit) and (all_go or unit.name not in ledger), started_at)
