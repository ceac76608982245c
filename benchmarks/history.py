"""The share of a chart's rollouts whose first pod compiles nothing, in the simulation."""

import tempfile
from pathlib import Path

import pytest

from benchmarks.report import table
from tests.simulation.history import EDITS, on_a_plain_folder, with_our_cache
from tests.simulation.user import User
from tests.simulation.world import new_world


def _ours(folder, warms):
    folder.mkdir()
    with new_world(folder) as world, pytest.MonkeyPatch.context() as patches:
        patches.setattr("compilecache.cli.commands.warm.say", lambda _: None)
        world.start_operator()
        world.until(lambda: world.condition("Ready"))
        return with_our_cache(world, User(world, patches) if warms else None)


def _share(starts, holds):
    return f"{sum(map(holds, starts)) / len(starts):.0%}"


def run():
    with tempfile.TemporaryDirectory() as folder:
        found = {
            "compilecache": _ours(Path(folder, "alone"), warms=False),
            "compilecache, with `warm`": _ours(Path(folder, "warmed"), warms=True),
            "plain shared folder": on_a_plain_folder(Path(folder, "plain")),
        }
    rows = [
        (
            name,
            _share(starts, lambda start: not start.has_built),
            _share(starts, lambda start: not (start.has_built or start.has_traced)),
            sum(start.is_stale for start in starts),
        )
        for name, starts in found.items()
    ]
    table([f"First pods of {len(EDITS)} edits", "Build nothing", "Also trace nothing", "Stale results"], *rows)
    print("\nEdits after which the plain folder compiled less:")
    for (kind, name, _), ours, plain in zip(EDITS, found["compilecache"], found["plain shared folder"], strict=True):
        if ours.has_built > plain.has_built or ours.has_traced > plain.has_traced:
            print(f"- {name} ({kind}){', with a stale result' * plain.is_stale}")
