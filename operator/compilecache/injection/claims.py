"""Whether mounting a claim could leave a pod Pending. If it could, the pod goes without."""

from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem, Reason
from compilecache.support.objects import Object, dig, listed, seconds

# A claim that is applied together with its Deployment is still Pending when the first pod is admitted.
_TIME_TO_BIND = 120


def claim_problem(cache: CompileCache, claim: Object | None, binds_on_use: bool, now: float) -> Problem | None:
    """`binds_on_use` says that the claim's class is WaitForFirstConsumer, and so binds only if we do inject."""
    if not cache.claim_name:
        return None
    name = f"claim {cache.claim_name}"
    if not claim or dig(claim, "metadata", "deletionTimestamp"):
        return Problem(Reason.CLAIM_NOT_FOUND, f"{name} {'is being deleted' if claim else 'does not exist'}")
    if dig(claim, "spec", "volumeMode") == "Block":
        return Problem(Reason.CLAIM_NOT_SHAREABLE, f"{name} is a block device, and not a filesystem")
    usable = {"ReadWriteMany"}
    usable |= {"ReadOnlyMany"} if cache.only_reads else set()
    usable |= {"ReadWriteOnce"} if cache.spec.storage.single_node else set()
    modes = listed(claim, "status", "accessModes") or listed(claim, "spec", "accessModes")
    if usable.isdisjoint(modes):
        return Problem(
            Reason.CLAIM_NOT_SHAREABLE, f"{name} is {', '.join(modes)}, which would strand pods on other nodes"
        )
    phase = dig(claim, "status", "phase") or "Pending"
    overdue = now - seconds(dig(claim, "metadata", "creationTimestamp")) > _TIME_TO_BIND
    if phase == "Lost" or (phase == "Pending" and overdue and not binds_on_use):
        return Problem(Reason.CLAIM_UNBOUND, f"{name} is {phase}, with no volume")
    return None
