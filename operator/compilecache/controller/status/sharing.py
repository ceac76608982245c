"""Whether all pods see one store. A hostPath mounts on every node, and gives each a folder of its own.

A new marker alone proves nothing, since someone may have wiped the store. An old one that is seen again does.
"""

from compilecache.api.resource import CompileCache
from compilecache.api.status import MarkerSeen, Problem, Reason, Sharing
from compilecache.support.objects import seconds, timestamp

_REMEMBERED = 16
_HOLDS_FOR = 3600.0  # Running pods look every five minutes, and so renew the proof.


def updated(cache: CompileCache, reports: list[tuple[str, tuple[str, ...]]], now: float) -> Sharing | None:
    same_spec = cache.status.observed_generation == cache.metadata.generation
    sharing = cache.status.sharing if same_spec else None
    for node, markers in reports:
        if markers:
            sharing = _with_report(sharing or Sharing(), node, markers, now)
    if sharing and sharing.split_time and now - seconds(sharing.split_time) > _HOLDS_FOR:
        return Sharing(markers_seen=sharing.markers_seen[-1:])
    return sharing


def _with_report(sharing: Sharing, node: str, markers: tuple[str, ...], now: float) -> Sharing:
    known = [seen for seen in sharing.markers_seen if seen.marker in markers]
    # What this node saw before and sees no longer is gone.
    others = [seen for seen in sharing.markers_seen if seen.marker not in markers and seen.node != node]
    came_back = known and sharing.markers_seen[-1] in others
    split_time = timestamp(now) if came_back else sharing.split_time if others else None
    own = known[-1] if known else MarkerSeen(marker=markers[0], node=node)
    return Sharing(markers_seen=(*others, own)[-_REMEMBERED:], split_time=split_time)


def latest_marker(sharing: Sharing | None) -> str:
    return sharing.markers_seen[-1].marker if sharing and sharing.markers_seen else ""


def problem(sharing: Sharing | None) -> Problem | None:
    if not (sharing and sharing.split_time):
        return None
    nodes = " and ".join(sorted(seen.node for seen in sharing.markers_seen[-2:]))
    return Problem(Reason.STORE_NOT_SHARED, f"Nodes {nodes} each see a store of their own, so neither warms the other")
