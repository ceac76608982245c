"""Injects a pod under the CompileCache, the LimitRange and the volume that a case gives."""

import copy

from compilecache.api import names
from compilecache.api.agent import OperatorContact
from compilecache.api.resource import CompileCache
from compilecache.injection.containers import Installation
from compilecache.injection.inject import Surroundings, inject
from compilecache.injection.kinds import LimitRange, Quota, Volume, read

INSTALLATION = Installation("agent:1", operator=OperatorContact("operator.svc", "CA"))


def annotated(pod):
    pod = copy.deepcopy(pod)
    pod.setdefault("metadata", {}).setdefault("annotations", {})[names.CACHE] = "llama"
    return pod


def admit(pod, case):
    spec = {"storage": {"claimName": "shared"}} | case.get("cache", {})
    cache = CompileCache.parse({"metadata": {"name": "llama"}, "spec": spec})
    limit_range = read({"spec": {"limits": case.get("limitRange")}}, LimitRange)
    volume = read({"spec": case.get("volume")}, Volume)
    quota = read(case.get("quota", {}), Quota)
    return inject(pod, Surroundings(cache, None, [limit_range], [quota], volume=volume), INSTALLATION)
