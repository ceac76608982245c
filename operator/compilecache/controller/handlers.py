"""What kopf calls. An event handler, unlike its other kinds, writes no finalizer or annotation on users' objects."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

import aiohttp
import kopf

from compilecache.controller.admission import admit_pod
from compilecache.controller.built_in_store import with_its_size_kept
from compilecache.controller.cluster import Cluster
from compilecache.controller.replica import Replica
from compilecache.injection.containers import Installation
from compilecache.injection.namespaces import EVERY_POD, WITH_AN_ACCELERATOR, under_its_namespace
from compilecache.injection.workloads import with_annotated_template
from compilecache.kube import resources
from compilecache.kube.kopf_session import KopfSession
from compilecache.support.objects import Object


def watching(cluster: Cluster) -> kopf.OperatorRegistry:
    """Returns the handlers that follow the CompileCaches. The leader reconciles each one that they tell of."""
    registry, caches = kopf.OperatorRegistry(), resources.CACHES

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        session = cast(aiohttp.ClientSession, KopfSession(cluster.kube))
        return kopf.AiohttpSession(server="https://kubernetes", aiohttp_session=session)

    @kopf.on.event(caches.group, caches.version, caches.plural, registry=registry)
    async def cache_changed(event: kopf.RawEvent, **_: Any) -> None:
        cluster.caches.hear(event["type"], dict(event["object"]))

    return registry


def add_admission(registry: kopf.OperatorRegistry, replica: Replica, installation: Callable[[], Installation]) -> None:
    @kopf.on.mutate("", "v1", "pods", id="pods", registry=registry)
    async def inject(body: kopf.Body, patch: kopf.Patch, warnings: list[str], dryrun: bool, **_: Any) -> None:
        admission = await admit_pod(replica, installation(), dict(body), dryrun)
        warnings += admission.warnings
        replace_body(patch, admission.pod)

    def opt_in(label: str) -> Callable[..., Awaitable[None]]:
        async def handler(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
            replace_body(patch, under_its_namespace(label, dict(body)))

        return handler

    # A review does not hold its namespace's labels, so the chart has a path for each value.
    for label in (WITH_AN_ACCELERATOR, EVERY_POD):
        kopf.on.mutate("", "v1", "pods", id=f"namespace-{label}", registry=registry)(opt_in(label))

    @kopf.on.mutate("", "v1", "persistentvolumeclaims", id="claim", registry=registry)
    async def keep_size(body: kopf.Body, patch: kopf.Patch, **others: Any) -> None:
        replace_body(patch, with_its_size_kept(dict(body), dict(others["old"])))

    async def annotate(body: kopf.Body, old: kopf.Body | None, patch: kopf.Patch, **_: Any) -> None:
        replace_body(patch, with_annotated_template(dict(body), dict(old) if old else None))

    handler: Callable[..., Awaitable[None]] = annotate
    for resource in resources.WORKLOADS.values():
        kopf.on.mutate(resource.group, resource.version, resource.plural, id="workloads", registry=registry)(handler)


def replace_body(patch: kopf.Patch, wanted: Object) -> None:
    """Makes kopf answer with the difference between the object and `wanted`."""

    def replace(copy: Any) -> None:
        copy.clear()
        copy.update(wanted)

    patch.fns.append(replace)
