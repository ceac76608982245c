"""The API server, in plain JSON. The client's typed models would drop unknown fields, and are slow to import."""

from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import msgspec
from kubernetes.aio.client import ApiClient
from msgspec import Struct

from compilecache.api import names
from compilecache.api.resource import CompileCache, without_nulls
from compilecache.api.status import Status
from compilecache.injection import workloads
from compilecache.support.objects import Object, dig, listed

_TIMEOUT = 15
_PAGE_SIZE = 250
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Resource(Struct, frozen=True):
    group: str
    plural: str
    version: str = "v1"

    def path(self, namespace: str = "", name: str = "") -> str:
        api = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return "/".join(filter(None, (api, namespace and f"namespaces/{namespace}", self.plural, name)))


CACHES = Resource(names.GROUP, names.PLURAL, names.VERSION)
PODS, CLAIMS, LIMIT_RANGES = Resource("", "pods"), Resource("", "persistentvolumeclaims"), Resource("", "limitranges")
QUOTAS = Resource("", "resourcequotas")
SECRETS, EVENTS = Resource("", "secrets"), Resource("", "events")
STORAGE_CLASSES = Resource("storage.k8s.io", "storageclasses")
TOKEN_REVIEWS = Resource("authentication.k8s.io", "tokenreviews")
WEBHOOKS = Resource("admissionregistration.k8s.io", "mutatingwebhookconfigurations")
WORKLOADS = {kind: Resource(*resource) for kind, resource in workloads.KINDS.items()}


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # Zero if no answer came.


class Kube:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    async def get(self, path: str) -> Object | None:
        try:
            return await self._call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def each(
        self, path: str, *, label: str = "", fields: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Object]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": label, "fieldSelector": fields}
        while True:
            page = await self._call("GET", path, query=query, accept=_METADATA_ONLY if metadata_only else "")
            for item in listed(page, "items"):
                yield item
            if not (token := dig(page, "metadata", "continue")):
                return
            query["continue"] = token

    async def create(self, path: str, body: Object) -> Object:
        return await self._call("POST", path, body)

    async def replace(self, path: str, body: Object) -> Object:
        """Fails with 409 if the object has changed since the body's resourceVersion."""
        return await self._call("PUT", path, body)

    async def write_status(self, cache: CompileCache, status: Status) -> None:
        namespace, name = cache.metadata.namespace, cache.metadata.name
        body = {
            "apiVersion": f"{names.GROUP}/{names.VERSION}",
            "kind": names.KIND,
            "metadata": {"name": name, "resourceVersion": cache.metadata.resource_version},
            "status": without_nulls(msgspec.to_builtins(status)),
        }
        await self.replace(CACHES.path(namespace, name) + "/status", body)

    async def _call(
        self, method: str, path: str, body: Any = None, query: dict[str, str] | None = None, accept: str = ""
    ) -> Object:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": accept or "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._client.call_api(*request, _request_timeout=_TIMEOUT)
            answer = msgspec.json.decode(await response.read(), type=Object)  # type: ignore[no-untyped-call]
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(0, f"{method} {path}: {error or type(error).__name__}") from error
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message") or f"{method} {path}: {response.status}")
        return answer
