"""What kopf calls. Only admission handlers: most other kinds write finalizers or annotations on users' objects."""

from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import kopf

from compilecache.controller.admission import admit_pod
from compilecache.controller.replica import Replica
from compilecache.injection.containers import Installation
from compilecache.injection.workloads import with_annotated_template
from compilecache.kube import resources
from compilecache.support.objects import Object
from compilecache.support.text import read_text
from compilecache.support.tls import trusting


def handlers(replica: Replica, installation: Callable[[], Installation]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**context: Any) -> kopf.AiohttpSession:
        """Logs in as kopf does by itself, but with our own rules for trusting the cluster's authority."""
        if not (account := kopf.login_with_service_account(**context)):
            raise kopf.LoginError("the pod has no service account")
        connector = aiohttp.TCPConnector(ssl=trusting(read_text(str(account.ca_path))))
        session = aiohttp.ClientSession(connector=connector, headers=account.as_http_headers())
        return kopf.AiohttpSession(server=account.server, aiohttp_session=session)

    @kopf.on.mutate("", "v1", "pods", id="pods", registry=registry)
    async def inject(body: kopf.Body, patch: kopf.Patch, warnings: list[str], dryrun: bool, **_: Any) -> None:
        admission = await admit_pod(replica, installation(), dict(body), dryrun)
        warnings += admission.warnings
        replace_body(patch, admission.pod)

    async def annotate(body: kopf.Body, old: kopf.Body | None, patch: kopf.Patch, **_: Any) -> None:
        replace_body(patch, with_annotated_template(dict(body), dict(old) if old else None))

    handler: Callable[..., Awaitable[None]] = annotate
    for resource in resources.WORKLOADS.values():
        kopf.on.mutate(resource.group, resource.version, resource.plural, id="workloads", registry=registry)(handler)
    return registry


def replace_body(patch: kopf.Patch, wanted: Object) -> None:
    """Makes kopf answer with the difference between the object and `wanted`."""

    def replace(copy: Any) -> None:
        copy.clear()
        copy.update(wanted)

    patch.fns.append(replace)


def settings(server: kopf.WebhookServerProtocol) -> kopf.OperatorSettings:
    configured = kopf.OperatorSettings()
    configured.admission.server = server
    configured.posting.enabled = False
    configured.scanning.disabled = True
    configured.networking.connect_timeout, configured.networking.request_timeout = 10, 60
    return configured
