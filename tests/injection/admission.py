"""Injects a pod under the CompileCache, the LimitRange and the volume that a case gives."""

import copy

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.injection.containers import Installation
from compilecache.injection.inject import AdmissionContext, inject
from compilecache.kube.kinds import LimitRange, Quota, Volume
from compilecache.protocol.pod_config import OperatorContact

INSTALLATION = Installation("agent:1", operator=OperatorContact("operator.svc", "CA"))


def annotated(pod):
    pod = copy.deepcopy(pod)
    pod.setdefault("metadata", {}).setdefault("annotations", {})[names.CACHE] = "llama"
    return pod


def admit(pod, case):
    spec = {"storage": {"claimName": "shared"}} | case.get("cache", {})
    cache = CompileCache.parse({"metadata": {"name": "llama"}, "spec": spec})
    limit_range = LimitRange.parse({"spec": {"limits": case.get("limitRange")}})
    volume = Volume.parse({"spec": case.get("volume")})
    quota = Quota.parse(case.get("quota", {}))
    return inject(pod, AdmissionContext(cache, None, [limit_range], [quota], volume=volume), INSTALLATION)
