"""What a saver says of the units that it restored. store/idleness.py has what becomes of it."""

from compilecache.engine.cache import Cache
from compilecache.engine.root import Ledger, Vote
from compilecache.frameworks.scan import Tree
from compilecache.store import idleness
from compilecache.support.disk import keeps_access_times

Votes = dict[bytes, Vote]  # By a unit's name.


def votes_on(cache: Cache, tree: Tree, ledger: Ledger, known: idleness.Idleness, has_more: bool) -> Votes:
    """Returns this root's new votes.

    A pod that adds to its key votes once on every unit that it restored. Any other pod votes only to defend a unit that
    it has read and that others have voted against.
    """
    root = cache.root.path
    if cache.key.in_group or not keeps_access_times(cache.root.state):  # A rank sees too little of what its job reads.
        return {}
    grows = has_more or any(record.vote == Vote.NONE for record in ledger.values())
    votes = {}
    for name, record in ledger.items():
        is_asked = grows and record.vote == Vote.NOT_YET
        is_doubted = known and record.vote in (Vote.NOT_YET, Vote.UNREAD) and idleness.score(name, known) > 0
        if (is_asked or is_doubted) and (unit := tree.units.get(name)) and unit.size:
            if unit.was_read(root):
                votes[name] = Vote.READ
            elif is_asked:
                votes[name] = Vote.UNREAD
    return votes


def as_idleness(votes: Votes) -> idleness.Idleness:
    return {
        idleness.id_of(name): idleness.READ if vote == Vote.READ else idleness.UNREAD for name, vote in votes.items()
    }
