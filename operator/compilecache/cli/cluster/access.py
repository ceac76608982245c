"""One namespace, as the commands use it, with the user's own credentials and context."""

import asyncio
import re
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from compilecache.api import names
from compilecache.api.fields import DNS_NAME
from compilecache.api.resource import CompileCache
from compilecache.injection.containers import config_of
from compilecache.kube import resources
from compilecache.kube.client import ApiError, Kube, Query
from compilecache.kube.kinds import Claim, Event, PodObject
from compilecache.kube.remote_command import RemoteCommand
from compilecache.kube.resources import Resource
from compilecache.kube.user import Login, log_in, wait_for
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.objects import Object, dig

T = TypeVar("T")
Filter = Callable[[Object], bool]

CLAIM_AWAITS_A_MODEL = "the claim is for a single node and not bound yet, so a model's pod must choose that"


class ClusterError(CacheError):
    def __init__(
        self, message: str, is_forbidden: bool = False, reason: ErrorReason = ErrorReason.STORE_UNAVAILABLE
    ) -> None:
        super().__init__(reason, " ".join(message.split()))  # A refusal may have several lines.
        self.is_forbidden = is_forbidden


class NoSuchCacheError(ClusterError):
    def __init__(self, message: str) -> None:
        super().__init__(message, reason=ErrorReason.CACHE_NOT_FOUND)


def why_not_injected(pod: Object) -> str:
    return str(dig(pod, "metadata", "annotations", names.NOT_INJECTED) or "the operator did not answer")


def unwind_on_signals() -> None:
    """Turns SIGTERM and SIGHUP into exceptions, so that what a command has made in the cluster is still removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def answer_to(request: Coroutine[Any, Any, T]) -> T:
    try:
        return wait_for(request)
    except ApiError as error:
        raise ClusterError(str(error), is_forbidden=error.status == 403) from None


class Cluster:
    """Its methods raise ClusterError."""

    def __init__(self, namespace: str | None, context: str | None) -> None:
        try:
            self._login: Login = log_in(context)
        except ApiError as error:
            raise ClusterError(str(error)) from None
        self._kube = Kube(self._login.connection)
        self.namespace = namespace or self._login.namespace

    def get(self, resource: Resource, name: str) -> Object | None:
        return answer_to(self._kube.get(self._path(resource, name), Object))

    def find(self, resource: Resource, labels: str = "", fields: str = "", where: Filter = bool) -> list[Object]:
        path = resource.path() if resource == resources.NODES else self._path(resource)
        return self._list(path, where, labels, fields)

    def find_everywhere(self, resource: Resource, where: Filter = bool) -> list[Object]:
        """Returns those of all namespaces in which the user may list them."""
        if (found := self._list_if_allowed(resource.path(), where)) is not None:
            return found
        if (namespaces := self._list_if_allowed(resources.NAMESPACES.path(), bool)) is None:
            return self.find(resource, where=where)
        paths = (resource.path(namespace["metadata"]["name"]) for namespace in namespaces)
        return [item for path in paths for item in self._list_if_allowed(path, where) or ()]

    def own_namespace(self) -> Object | None:
        return answer_to(self._kube.get(resources.NAMESPACES.path(name=_checked(self.namespace)), Object))

    def _list(self, path: str, where: Filter, labels: str = "", fields: str = "") -> list[Object]:
        async def all_pages() -> list[Object]:
            pages = self._kube.pages(path, labels=labels, fields=fields)
            return [item async for page in pages for item in page.read(Object) if where(item)]

        return answer_to(all_pages())

    def _list_if_allowed(self, path: str, where: Filter) -> list[Object] | None:
        try:
            return self._list(path, where)
        except ClusterError as error:
            if not error.is_forbidden:
                raise
        return None

    def create(self, resource: Resource, body: Object, query: Query | None = None) -> Object:
        return answer_to(self._kube.create(self._path(resource), body, Object, query))

    def patch(self, resource: Resource, name: str, change: Object) -> None:
        answer_to(self._kube.patch(self._path(resource, name), change))

    def delete(self, resource: Resource, name: str) -> None:
        """Begins to delete an object. It stays until all that it owns has gone."""
        query = {} if resource == resources.EVENTS else {"propagationPolicy": "Foreground"}
        answer_to(self._kube.delete(self._path(resource, name), query))

    def dry_run(self, pod: Object, annotations: dict[str, str] | None = None) -> Object:
        """Returns the pod as admission leaves it, with these annotations if any are given. Nothing is created."""
        if annotations:
            pod = pod | {"metadata": pod["metadata"] | {"annotations": annotations}}
        return self.create(resources.PODS, pod, {"dryRun": "All"})

    def cache(self, name: str) -> CompileCache | None:
        found = self.get(resources.CACHES, name)
        return CompileCache.parse(found) if found else None

    def pods(self, labels: str) -> list[PodObject]:
        return list(map(PodObject.parse, self.find(resources.PODS, labels)))

    def injected_pods(self, cache: CompileCache) -> list[Object]:
        found = self.find(resources.PODS, f"{names.CACHE}={cache.metadata.name},!{names.NOT_INJECTED}")
        return list(filter(config_of, found))

    def is_bound(self, claim_name: str) -> bool:
        if not (claim := self.get(resources.CLAIMS, claim_name)):
            raise ClusterError(f"there is no claim {claim_name}")
        return Claim.parse(claim).status.phase == "Bound"

    def events(self, fields: str) -> list[Event]:
        return list(map(Event.parse, self.find(resources.EVENTS, fields=fields)))

    def latest_warning(self, uid: str) -> str:
        """Returns the message of an object's latest Warning. Empty if there is none, or the user may not see it."""
        try:
            events = self.events(f"involvedObject.uid={uid},type=Warning")
        except ClusterError:
            return ""
        return max(events, key=lambda event: event.last_seen, default=Event()).message

    def log(self, pod: str, container: str, last_lines: int = 0) -> str:
        query = {"container": container} | ({"tailLines": str(last_lines)} if last_lines else {})
        request = self._login.connection.request("GET", f"{self._path(resources.PODS, pod)}/log", query, None, "")
        return answer_to(request).decode(errors="replace")

    def follow_log(self, pod: str, container: str) -> Iterator[str]:
        """Yields a container's lines until it has ended."""

        async def next_line() -> bytes | None:
            return await anext(lines, None)

        query = {"container": container, "follow": "true"}
        lines = self._login.connection.stream(f"{self._path(resources.PODS, pod)}/log", query, None)
        while (line := answer_to(next_line())) is not None:
            yield line.decode(errors="replace")

    @contextmanager
    def started(
        self, pod: str, container: str, command: Sequence[str], has_input: bool = False
    ) -> Iterator[RemoteCommand]:
        path = self._path(resources.PODS, pod)
        remote = answer_to(RemoteCommand.start(self._login.connection, path, container, command, has_input))
        try:
            yield remote
        finally:
            answer_to(remote.close())

    def run(
        self,
        pod: str,
        container: str,
        command: Sequence[str],
        show: Callable[[int, bytes], object],
        timeout: float | None = None,
    ) -> int:
        """Runs a command there, and returns its exit status. `show` gets its output. Raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout

        async def read(remote: RemoteCommand) -> tuple[int, bytes] | None:
            async with asyncio.timeout_at(deadline):
                return await remote.read()

        with self.started(pod, container, command) as remote:
            while output := answer_to(read(remote)):
                show(*output)  # On this thread, so that a pager holds up no other request.
        return remote.status

    def _path(self, resource: Resource, name: str = "") -> str:
        return resource.path(_checked(self.namespace), _checked(name))


def _checked(name: str) -> str:
    if name and not re.fullmatch(DNS_NAME, name):
        raise ClusterError(f"{name!r} is not a name in Kubernetes")
    return name
