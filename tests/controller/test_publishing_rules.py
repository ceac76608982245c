"""When files may be published, and why a unit is or is not."""

import pytest

from compilecache.engine.root import Record
from compilecache.engine.save.publishing import Decision, Phase, Timing, UnitFacts, WorkloadState, decide, timing_for

RESTORED = Record(generation=2, revision=1, digest=b"d", fingerprint=b"f", age=0)


@pytest.mark.parametrize(
    ("workload", "quiet"),
    [
        (WorkloadState.UNCHECKED, [3, 1, 0]),
        (WorkloadState.WORKS, [3, 1, 0]),
        (WorkloadState.UNKNOWN, [30, 30, 30]),
        (WorkloadState.UNPROVEN, [None, None, None]),
    ],
)
def test_how_long_files_must_be_quiet_while_running_while_draining_and_at_the_end(workload, quiet):
    assert [(timing := timing_for(workload, moment)) and timing.quiet for moment in Phase] == quiet


@pytest.mark.parametrize(
    ("facts", "decision"),
    [
        ({}, Decision.NEW),
        ({"stored_revision": 1}, Decision.STORED),
        ({"record": RESTORED, "has_changed": False}, Decision.NEW),  # The store has lost it.
        ({"record": RESTORED, "stored_revision": 1, "has_changed": False}, Decision.STORED),
        ({"record": RESTORED, "stored_revision": 1}, Decision.CHANGED),
        ({"record": RESTORED, "stored_revision": 2}, Decision.STORED),
        ({"record": RESTORED, "stored_revision": 1, "write_once": True}, Decision.STORED),
        ({"record": RESTORED, "stored_revision": 1, "was_emptied": True}, Decision.EMPTIED),
        ({"record": Record.never_stored(2), "stored_revision": 1}, Decision.STORED),
        ({"record": Record.never_stored(2)}, Decision.NEW),
        ({"record": Record.never_stored(1)}, Decision.PURGED),
        ({"is_listed": False}, Decision.UNLISTED),
        ({"quiet_for": 2, "checks_itself": True}, Decision.NEW),
        ({"quiet_for": 2}, Decision.RECENT),
        ({"quiet_for": 20, "is_open": None}, Decision.RECENT),
        ({"quiet_for": 40, "is_open": None}, Decision.NEW),
        ({"is_open": True}, Decision.OPEN),
        ({"is_whole": False}, Decision.INCOMPLETE),
    ],
)
def test_each_decision_gives_its_reason(facts, decision):
    assert decide(UnitFacts(generation=2, **facts), Timing(quiet=1, running=True)) == decision
