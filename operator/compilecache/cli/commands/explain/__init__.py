"""explain: what the cache did for a pod or a workload, or why it did nothing."""

from argparse import Namespace

from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.commands.explain.pod import Rows, of_a_pod
from compilecache.cli.commands.explain.workload import of_a_workload
from compilecache.cli.output import say
from compilecache.kube import resources
from compilecache.protocol.remedies import without_repeats
from compilecache.support.text import printable
from compilecache.support.values import UsageError


def explain(options: Namespace) -> int:
    kind, _, name = options.pod.rpartition("/")
    if "/" in kind or not name:
        raise UsageError(f"{options.pod!r} is neither a pod's name nor KIND/NAME")
    try:
        titles, texts = zip(*_rows(Cluster(options.namespace, options.context), kind.lower(), name), strict=True)
    except ClusterError as error:
        say(str(error))
        return 1
    for title, text in zip(titles, without_repeats(texts), strict=True):
        print(f"{title:14}{printable(text, 2000)}")
    return 0


def _rows(cluster: Cluster, kind: str, name: str) -> Rows:
    if kind not in ("", "po", "pod", "pods"):
        return of_a_workload(cluster, kind, name)
    if not (found := cluster.get(resources.PODS, name)):
        raise ClusterError(f'pods "{name}" not found in the namespace {cluster.namespace}')
    return of_a_pod(cluster, found)
