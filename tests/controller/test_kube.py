"""What real HTTP brings that the API server in memory does not."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import incluster_config

from compilecache.cli.cluster.access import Cluster
from compilecache.kube import client, connection, resources
from compilecache.kube.client import ApiError, Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import AnyObject
from compilecache.kube.resources import CACHES
from hack.testbed import manifests
from tests.helpers import loopback_tls

PROXY_PAGE = b"<html>Please sign in</html>\n"


@asynccontextmanager
async def connected_to(host):
    opened = connection.Connection(Configuration(host=host))
    try:
        yield Kube(opened)
    finally:
        await opened.close()


@asynccontextmanager
async def answering(*answers, status=200):
    """An API server that gives these answers, and then empty ones."""
    left = list(answers)

    async def answer(_):
        return web.Response(body=left.pop(0) if left else b"", status=status)

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server, connected_to(str(server.make_url(""))) as api:
        yield api


def pod(name, **annotations):
    return {"metadata": {"namespace": "ns", "name": name, "resourceVersion": "1", "annotations": annotations}}


def listing(*pods):
    return msgspec.json.encode({"metadata": {"resourceVersion": "1"}, "items": pods})


def added(body):
    return msgspec.json.encode({"type": "ADDED", "object": body}) + b"\n"


@pytest.mark.parametrize(
    "answers",
    [
        [listing(), added(pod("large", text="x" * 5_000_000)) + added(pod("last")) + added(pod("cut"))[:20]],
        [listing(), PROXY_PAGE, listing(pod("large"), pod("last"))],
    ],
    ids=["a large object", "a line that is no JSON"],
)
def test_a_watch_outlives(answers):
    async def follow():
        pods, arrived = Informer(resources.PODS, AnyObject), asyncio.Event()
        pods.listeners.append(lambda _, new: new.metadata.name == "last" and arrived.set())
        async with answering(*answers) as api, asyncio.TaskGroup() as tasks:
            following = tasks.create_task(pods.run(api, ()))
            await arrived.wait()
            following.cancel()
        return [found.metadata.name for found in pods.everything()]

    assert asyncio.run(follow()) == ["large", "last"]


def test_an_answer_that_is_no_json_counts_as_none():
    async def get():
        async with answering(PROXY_PAGE) as api:
            await api.get(resources.PODS.path("ns", "model"), AnyObject)

    with pytest.raises(ApiError, match="cannot be read") as error:
        asyncio.run(get())
    assert error.value.status == 0


@pytest.mark.parametrize("body", [PROXY_PAGE, b'{"error": "x"}'])
def test_a_proxys_error_is_named_and_not_taken_for_a_missing_object(body):
    async def get():
        async with answering(body, status=404) as api:
            await api.get(resources.PODS.path("ns", "model"), AnyObject)

    with pytest.raises(ApiError, match="pods/model: 404 Not Found"):
        asyncio.run(get())


@asynccontextmanager
async def served(handler, tls=None):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    await (server := TestServer(app)).start_server(ssl=tls)
    async with server:
        yield server


def test_a_request_that_times_out_says_so(monkeypatch):
    async def hang(_):
        await asyncio.Event().wait()

    async def ask():
        async with served(hang) as server, connected_to(str(server.make_url(""))) as api:
            await api.get("/api", AnyObject)

    monkeypatch.setattr(connection, "TIMEOUT", 0.01)
    with pytest.raises(ApiError, match="TimeoutError"):
        asyncio.run(ask())


def test_a_watch_whose_connection_has_died_is_given_up(monkeypatch):
    async def fall_silent(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    async def watch():
        async with served(fall_silent) as server, connected_to(str(server.make_url(""))) as api:
            await anext(api.watch("/api", "1", ""))

    assert client._WATCH_LASTS + client.TIMEOUT <= 60
    monkeypatch.setattr(client, "_WATCH_LASTS", 0)
    monkeypatch.setattr(client, "TIMEOUT", 0.01)
    with pytest.raises(ApiError, match="TimeoutError"):
        asyncio.run(watch())


@pytest.fixture
def account(tmp_path, monkeypatch):
    """A pod's, in a cluster that has put a proxy into every pod, and lists its own addresses as a CIDR."""
    (tmp_path / "token").write_text("first")
    monkeypatch.setattr(connection, "ACCOUNT", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    for name, value in {"https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.0/8"}.items():
        monkeypatch.setenv(name, value), monkeypatch.setenv(name.upper(), value)
    return tmp_path


async def echo(request):
    return web.json_response([request.headers["Authorization"], request.query["selector"], await request.json()])


def test_a_pod_reaches_its_api_server_directly_and_with_the_token_that_the_kubelet_has_renewed(account, monkeypatch):
    async def ask_with_each(*tokens):
        async with served(echo, loopback_tls(account)[1]) as server:
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
            async with connection.in_this_cluster() as api:
                for token in tokens:
                    (account / "token").write_text(token)
                    answer = await api.create("/api", {"a": 1}, list, {"selector": "!a/b,c=d+&"})
                    assert answer == [f"bearer {token}", "!a/b,c=d+&", {"a": 1}]

    # The package reads it once a minute.
    without_a_wait = SimpleNamespace(datetime=datetime, timedelta=lambda **_: timedelta())
    monkeypatch.setattr(incluster_config, "datetime", without_a_wait)
    asyncio.run(ask_with_each("first", "renewed"))


def test_it_trusts_the_clusters_new_authority(account, monkeypatch):
    async def ask():
        (new := account / "new").mkdir()
        loopback_tls(account)
        async with served(echo, loopback_tls(new)[1]) as server:
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
            async with connection.in_this_cluster() as api:
                with pytest.raises(ApiError, match="certificate verify failed"):
                    await api.create("/api", {}, list, {"selector": ""})
                (new / "ca.crt").replace(account / "ca.crt")
                assert await api.create("/api", {}, list, {"selector": ""}) == ["bearer first", "", {}]

    asyncio.run(ask())


def test_a_pod_without_a_token_is_told_so(account, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    (account / "token").unlink()
    with pytest.raises(ValueError, match="has no service account"):
        connection.as_this_pod()


@pytest.mark.parametrize(
    ("allowed", "found"),
    [(None, ["a", "b", "ns"]), (["/api/v1/namespaces", "b/compilecaches"], ["b"]), (["ns/compilecaches"], ["ns"])],
)
def test_a_command_finds_the_compile_caches_that_its_user_may_list(world, user, monkeypatch, allowed, found):
    async def request(method, path, *rest):
        if allowed and not path.endswith(tuple(allowed)):
            raise ApiError(403, "forbidden")
        if path == "/api/v1/namespaces":
            return json.dumps(
                {"metadata": {}, "items": [{"metadata": {"name": each}} for each in ("a", "b", "ns")]}
            ).encode()
        return await usual(method, path, *rest)

    usual = user.request
    monkeypatch.setattr(user, "request", request)
    for namespace in "ab":
        world.api.put("compilecaches", manifests.compile_cache(), namespace)
    assert sorted(each["metadata"]["namespace"] for each in Cluster(None, None).find_everywhere(CACHES)) == found
