"""How a workload's pods started, and the one of them that has the most to explain."""

import time
from collections import Counter

from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.commands.explain.pod import Rows, of_a_pod
from compilecache.injection.misplaced import misplaced
from compilecache.injection.summary import Pod, summarize
from compilecache.injection.workloads import workload_of
from compilecache.kube import resources
from compilecache.kube.kinds import PodObject
from compilecache.support.objects import Object, listed, mapped

_SHORT_NAMES = {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "cj": "cronjob"}
_KINDS = {kind.lower(): kind for kind in resources.WORKLOADS}
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def of_a_workload(cluster: Cluster, written_kind: str, name: str) -> Rows:
    workload = _built_in(cluster, written_kind.partition(".")[0], name)
    if selector := _selector(mapped(workload, "spec", "selector")):
        found = cluster.find(resources.PODS, selector)
    else:  # The pods of a CronJob, and of other controllers' kinds, bear its name.
        found = cluster.find(resources.PODS, where=lambda pod: workload_of(pod, time.time()) == name)
    if not (workload or found):
        raise ClusterError(f"no pod in the namespace {cluster.namespace} belongs to a workload named {name}")
    pods = [(summarize(PodObject.parse(body)), body) for body in found]
    starts = Counter(_start_of(pod) for pod, _ in pods)
    counts = ", ".join(f"{count} {start}" for start, count in starts.most_common())
    yield "Workload", f"{cluster.namespace}/{name}: {counts or 'it has no pod'}"
    yield from (("Warning", warning) for warning in misplaced(workload))
    if pods:
        _, chosen = max(pods, key=lambda pair: (_start_of(pair[0]) != "warm", pair[0].created, pair[0].name))
        yield from of_a_pod(cluster, chosen)


def _built_in(cluster: Cluster, written: str, name: str) -> Object:
    """Returns the workload if it is of one of Kubernetes' own kinds."""
    if not (kind := _KINDS.get(_SHORT_NAMES.get(written, written.removesuffix("s")))):
        return {}
    if not (workload := cluster.get(resources.WORKLOADS[kind], name)):
        raise ClusterError(f"there is no {kind} {name} in the namespace {cluster.namespace}")
    return workload


def _selector(selector: Object) -> str:
    equal = [f"{label}={value}" for label, value in mapped(selector, "matchLabels").items()]
    others = [
        _OPERATORS[rule["operator"]].format(rule["key"], ",".join(listed(rule, "values")))
        for rule in listed(selector, "matchExpressions")
    ]
    return ",".join(equal + others)


def _start_of(pod: Pod) -> str:
    if pod.not_injected:
        return "without a cache"
    if pod.is_partly_warm:
        return "partly warm"
    return {"": "not known yet", "failed": "with a failed load"}.get(pod.start, pod.start)
