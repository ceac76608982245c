"""Whether mounting a claim could leave a pod Pending. If it could, the pod goes without."""

from compilecache.api.resource import CompileCache
from compilecache.api.status import Problem, Reason
from compilecache.kube.kinds import Claim
from compilecache.support.objects import seconds

# A claim that is applied together with its Deployment is still Pending when the first pod is admitted.
# Filestore and FSx take many minutes to make a volume.
_TIME_TO_BIND, _TIME_TO_PROVISION = 300, 900
_HAS_A_PROVISIONER = "volume.kubernetes.io/storage-provisioner"


def time_to_bind(claim: Claim | None) -> float:
    return _TIME_TO_PROVISION if claim and _HAS_A_PROVISIONER in claim.metadata.annotations else _TIME_TO_BIND


def claim_problem(cache: CompileCache, claim: Claim | None, binds_on_use: bool, now: float) -> Problem | None:
    """Returns why a pod must not mount the claim, if there is a reason.

    `binds_on_use` says that the claim's class is WaitForFirstConsumer, so that it binds only if we do inject.
    """
    if not cache.claim_name:
        return None
    name = f"claim {cache.claim_name}"
    if not claim or claim.metadata.deletion_timestamp:
        return Problem(Reason.CLAIM_NOT_FOUND, f"{name} {'is being deleted' if claim else 'does not exist'}")
    if claim.spec.volume_mode == "Block":
        return Problem(Reason.CLAIM_NOT_SHAREABLE, f"{name} is a block device, and not a filesystem")
    usable = {"ReadWriteMany"}
    usable |= {"ReadOnlyMany"} if cache.only_reads else set()
    usable |= {"ReadWriteOnce"} if cache.spec.storage.single_node else set()
    modes = claim.status.access_modes or claim.spec.access_modes
    if usable.isdisjoint(modes):
        return Problem(
            Reason.CLAIM_NOT_SHAREABLE, f"{name} is {', '.join(modes)}, which would strand pods on other nodes"
        )
    phase = claim.status.phase
    overdue = now - seconds(claim.metadata.creation_timestamp) > time_to_bind(claim)
    if phase == "Lost" or (phase == "Pending" and overdue and not binds_on_use):
        return Problem(Reason.CLAIM_UNBOUND, f"{name} is {phase}, with no volume")
    return None
