"""What kopf calls. Only event and admission handlers: every other kind writes finalizers or annotations."""

from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from compilecache.api import names
from compilecache.controller import kube
from compilecache.controller.admission import admit_pod
from compilecache.controller.cluster import Cluster
from compilecache.controller.mirror import Mirror
from compilecache.injection.containers import Installation
from compilecache.injection.workloads import with_annotated_template
from compilecache.support.objects import Object, json_patch


def handlers(cluster: Cluster, installation: Callable[[], Installation]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_with_service_account)

    def mirror(resource: kube.Resource, into: Mirror[Any]) -> None:
        @kopf.on.event(resource.group, resource.version, resource.plural, id=resource.plural, registry=registry)
        async def observe(event: kopf.RawEvent, **_: Any) -> None:
            into.observe(dict(event["object"]), deleted=event["type"] == "DELETED")

    mirror(kube.CACHES, cluster.caches)
    mirror(kube.PODS, cluster.pods)
    mirror(kube.CLAIMS, cluster.claims)
    mirror(kube.LIMIT_RANGES, cluster.limit_ranges)
    mirror(kube.QUOTAS, cluster.quotas)

    @kopf.on.mutate("", "v1", "pods", id="pods", registry=registry)
    async def inject(body: kopf.Body, patch: kopf.Patch, warnings: list[str], dryrun: bool, **_: Any) -> None:
        admission = await admit_pod(cluster, installation(), dict(body), dryrun)
        warnings += admission.warnings
        _become(patch, body, admission.pod)

    async def annotate(body: kopf.Body, old: kopf.Body | None, patch: kopf.Patch, **_: Any) -> None:
        _become(patch, body, with_annotated_template(dict(body), dict(old) if old else None))

    handler: Callable[..., Awaitable[None]] = annotate
    for resource in kube.WORKLOADS.values():
        kopf.on.mutate(resource.group, resource.version, resource.plural, id="workloads", registry=registry)(handler)
    return registry


def _become(patch: kopf.Patch, body: kopf.Body, wanted: Object) -> None:
    """kopf's own way to find the difference takes longer than all the rest of an admission."""
    operations = list(json_patch(dict(body), wanted))
    patch.as_json_patch = lambda body=None: operations  # type: ignore[method-assign, assignment, return-value]


def settings(server: kopf.WebhookServerProtocol) -> kopf.OperatorSettings:
    configured = kopf.OperatorSettings()
    configured.admission.server = server
    configured.posting.enabled = False
    configured.scanning.disabled = True
    configured.watching.label_selectors["pods"] = names.CACHE
    configured.watching.chunk_size = 250
    configured.watching.server_timeout, configured.watching.client_timeout = 600, 660
    configured.watching.connect_timeout = configured.networking.connect_timeout = 10
    configured.networking.request_timeout = 60
    return configured
