"""An API server in memory, with what the operator uses: versions, conflicts, pages, selectors, watches and tokens."""

import asyncio
import base64
import re
from collections import defaultdict
from typing import NamedTuple

import msgspec

from compilecache.api import names
from compilecache.kube.client import ApiError
from compilecache.support.objects import cloned, dig, timestamp

PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/status)?")
LATENCY = 0.002
VERSION = {"version": names.VERSION}


def resource_list(kind, namespaced=True):
    described = {"kind": kind, "name": f"{kind.lower()}s", "singularName": "", "namespaced": namespaced}
    return {"resources": [described | {"verbs": ["get", "list", "watch", "patch"]}]}


# What kopf asks for before it watches.
DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": resource_list("Namespace", namespaced=False),
    "/apis": {"groups": [{"name": names.GROUP, "versions": [VERSION], "preferredVersion": VERSION}]},
    f"/apis/{names.GROUP}/{names.VERSION}": resource_list(names.KIND),
}


class Request(NamedTuple):
    at: float
    client: str
    method: str
    plural: str
    name: str


class ApiServer:
    def __init__(self, clock):
        self.clock = clock
        self.objects = defaultdict(dict)  # By plural, and then by namespace and name.
        self.requests = []
        self.history = []  # Each change: its time, its plural, its type and the object. Its version is its place.
        self.oldest_version = 0
        self.watchers = defaultdict(list)

    def get(self, plural, name, namespace="ns"):
        return self.objects[plural].get((namespace, name))

    def put(self, plural, body, namespace="ns"):
        """Creates or replaces, without a check of the version."""
        body = cloned(body)
        metadata, old = body["metadata"], self.get(plural, body["metadata"]["name"], namespace)
        first = {"uid": f"uid-{len(self.history)}", "creationTimestamp": timestamp(self.clock.now()), "generation": 1}
        metadata |= {name: (old["metadata"] if old else first)[name] for name in first} | {"namespace": namespace}
        if old and old.get("spec") != body.get("spec"):
            metadata["generation"] += 1
        self.objects[plural][namespace, metadata["name"]] = body
        return self._record(plural, "MODIFIED" if old else "ADDED", body)

    def delete(self, plural, name, namespace="ns"):
        self._record(plural, "DELETED", cloned(self.objects[plural].pop((namespace, name))))

    def compact(self):
        self.oldest_version = len(self.history)

    def _record(self, plural, change, body):
        body["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        self.history.append((self.clock.monotonic(), plural, change, body))
        for woken in self.watchers[plural]:
            woken.set()
        return body

    def answer(self, method, path, query, body, accept):
        namespace, plural, name, status = PATH.fullmatch(path).groups("")
        if plural == "tokenreviews":
            return {"status": self._review(body["spec"]["token"])}
        if method == "GET" and not name:
            return self._page(plural, namespace, query, "PartialObjectMetadata" in accept)
        old = self.get(plural, name or body["metadata"]["name"], namespace)
        if not old and method != "POST":
            raise ApiError(404, f"{path} not found")
        if method == "GET":
            return old
        if method == "DELETE":
            return self.delete(plural, name, namespace)
        if old and (method == "POST" or body["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]):
            raise ApiError(409, f"{path}: conflict")
        if "dryRun" in query:
            return body | {"metadata": body["metadata"] | {"namespace": namespace}}
        return self.put(plural, old | {"status": body["status"]} if status else body, namespace)

    def _page(self, plural, namespace, query, metadata_only):
        version, _, after = query.get("continue", f"{len(self.history)} ").partition(" ")
        found = [body for _, body in sorted(self.objects[plural].items()) if selects(body, namespace, query)]
        rest = [body for body in found if place(body) > after]
        items = rest[: int(query.get("limit", len(rest)))]
        token = f"{version} {place(items[-1])}" if len(rest) > len(items) else ""
        items = [{"metadata": body["metadata"]} for body in items] if metadata_only else items
        return {"metadata": {"resourceVersion": version, "continue": token}, "items": items}

    def _review(self, token):
        _, claims, signature = token.split(".")
        if signature != "signed":
            return {}
        bound = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="))["kubernetes.io"]
        namespace, name, uid = bound["namespace"], bound["pod"]["name"], bound["pod"]["uid"]
        if dig(self.get("pods", name, namespace), "metadata", "uid") != uid:
            return {}
        extra = {"authentication.kubernetes.io/pod-name": [name], "authentication.kubernetes.io/pod-uid": [uid]}
        user = {"username": f"system:serviceaccount:{namespace}:default", "extra": extra}
        return {"authenticated": True, "audiences": [names.TOKEN_AUDIENCE], "user": user}


def pod_token(namespace, name, uid, signature="signed"):
    claims = msgspec.json.encode({"kubernetes.io": {"namespace": namespace, "pod": {"name": name, "uid": uid}}})
    return f"header.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{signature}"


def place(body):
    return f"{body['metadata']['namespace']}/{body['metadata']['name']}"


def selects(body, namespace, query):
    labels = body["metadata"].get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        label, has_value, value = term.lstrip("!").partition("=")
        if (labels.get(label) == value if has_value else label in labels) == term.startswith("!"):
            return False
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        field, negated, value = re.fullmatch(r"([^!=]+)(!?)=(.*)", term).groups()
        if (dig(body, *field.split(".")) == value) == bool(negated):
            return False
    return namespace in ("", body["metadata"]["namespace"])


class Connection:
    """One replica's, with its faults."""

    def __init__(self, server, client, loses):
        self._server, self._client = server, client
        self._loses = loses  # Says whether the next message is lost.
        self.is_cut = False
        self.lag = 0.0  # Of its watches.
        self.forbidden = set()  # Namespaces and plurals.
        self.unanswered = set()  # Plurals. The next request for each takes effect, and its answer is lost.

    async def request(self, method, path, query, body, accept):
        if path in DISCOVERY:
            return msgspec.json.encode(DISCOVERY[path])
        await self._arrive(method, path)
        answer = msgspec.json.encode(self._server.answer(method, path, query, body, accept))
        if (plural := PATH.fullmatch(path)[2]) in self.unanswered or self._loses():
            self.unanswered.discard(plural)
            raise ApiError(0, "the answer was lost")
        return answer

    async def stream(self, path, query, timeout):
        server, (namespace, plural, *_) = self._server, PATH.fullmatch(path).groups("")
        await self._arrive("WATCH", path)
        if (position := int(query["resourceVersion"])) < server.oldest_version:
            yield msgspec.json.encode({"type": "ERROR", "object": {"code": 410}})
        server.watchers[plural].append(woken := asyncio.Event())
        end = server.clock.monotonic() + int(query["timeoutSeconds"])
        timer = server.clock.loop.call_at(end, woken.set)
        try:
            while server.clock.monotonic() < end - LATENCY:
                if position == len(server.history):
                    woken.clear()
                    await woken.wait()
                    continue
                at, changed, change, body = server.history[position]
                position += 1
                if changed == plural and selects(body, namespace, query):
                    await asyncio.sleep(at + self.lag - server.clock.monotonic())
                    if self.is_cut:
                        raise ApiError(0, "the connection was reset")
                    yield msgspec.json.encode({"type": change, "object": body})
        finally:
            timer.cancel()
            server.watchers[plural].remove(woken)

    async def _arrive(self, method, path):
        namespace, plural, name, _ = PATH.fullmatch(path).groups("")
        await asyncio.sleep(LATENCY)
        if self.is_cut or self._loses():
            raise ApiError(0, "no route")
        self._server.requests.append(Request(self._server.clock.monotonic(), self._client, method, plural, name))
        if self.forbidden & {namespace, plural}:
            raise ApiError(403, "forbidden")
