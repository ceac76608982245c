"""How many pods a group has. Counting those that exist would not do, since more may be on their way."""

from compilecache.api.resource import cache_name
from compilecache.controller.cluster import Cluster
from compilecache.injection.summary import Pod
from compilecache.keys.controllers import JOBSET_NAME
from compilecache.keys.rank import may_be_alone
from compilecache.kube import resources
from compilecache.support.objects import Object, dig, mapped

_JOBS_IN_ALL = "jobset.sigs.k8s.io/global-replicas"


async def of_group(cluster: Cluster, pod: Pod) -> int:
    """Returns 0 if that cannot be known. Raises ApiError."""
    if not (rank := pod.rank):
        return 0
    if may_be_alone(rank.place):
        return int(not cluster.groups.of(pod).has_other_ranks)
    if rank.group_size:
        return rank.group_size
    if rank.job_set:
        pages = cluster.kube.pages(resources.JOBS.path(pod.namespace), labels=f"{JOBSET_NAME}={rank.job_set}")
        return _of_job_set([job async for page in pages for job in page.read(Object)])
    if rank.owner.kind not in ("Job", "StatefulSet"):
        return 0
    owner = await cluster.kube.get(resources.WORKLOADS[rank.owner.kind].path(pod.namespace, rank.owner.name), Object)
    if not owner or owner["metadata"]["uid"] != rank.owner.uid:
        return 0
    return _of_job(owner) if rank.owner.kind == "Job" else int(owner["spec"].get("replicas", 1))


def _of_job(job: Object) -> int:
    """Returns 0 for one whose pods take turns."""
    at_once = int(job["spec"].get("parallelism", 1))
    in_all = int(job["spec"].get("completions") or at_once)
    return in_all if in_all <= at_once else 0


def _of_job_set(jobs: list[Object]) -> int:
    """Leaves out the Jobs that ask for no cache, such as a launcher."""
    if not jobs or str(len(jobs)) != dig(jobs[0], "metadata", "labels", _JOBS_IN_ALL):
        return 0
    sizes = [_of_job(job) for job in jobs if cache_name(mapped(job, "spec", "template", "metadata", "annotations"))]
    return sum(sizes) if all(sizes) else 0
