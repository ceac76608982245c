"""What real HTTP brings that the API server in memory does not."""

import asyncio
import os
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

from compilecache.kube import client, resources
from compilecache.kube.client import ApiError, HttpTransport, Kube
from compilecache.kube.informer import Informer
from compilecache.kube.kinds import AnyObject
from tests.helpers import loopback_tls

PROXY_PAGE = b"<html>Please sign in</html>\n"


@asynccontextmanager
async def answering(*answers, status=200):
    """An API server that gives these answers, and then empty ones."""
    left = list(answers)

    async def answer(_):
        return web.Response(body=left.pop(0) if left else b"", status=status)

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server, ClientSession(server.make_url("/")) as session:
        yield Kube(HttpTransport(session, os.devnull))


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


def test_a_request_that_times_out_says_so(monkeypatch):
    async def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(HttpTransport, "_send", time_out)
    with pytest.raises(ApiError, match="TimeoutError"):
        asyncio.run(Kube(HttpTransport(None, os.devnull)).get("/api", AnyObject))


def test_a_pod_reaches_its_api_server_with_the_token_that_the_kubelet_has_renewed(tmp_path, monkeypatch):
    _, tls = loopback_tls(tmp_path)
    (tmp_path / "token").write_text("at the start")
    monkeypatch.setattr(client, "_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def echo(request):
        return web.json_response([request.headers["Authorization"], request.query["selector"], await request.json()])

    async def ask_with_each(*tokens):
        app = web.Application()
        app.router.add_post("/api", echo)
        await (server := TestServer(app)).start_server(ssl=tls)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
        async with server, client.in_this_cluster() as api:
            for token in tokens:
                (tmp_path / "token").write_text(token)
                answer = await api.create("/api", {"a": 1}, list, {"selector": "!a/b,c=d+&"})
                assert answer == [f"Bearer {token}", "!a/b,c=d+&", {"a": 1}]

    asyncio.run(ask_with_each("first", "renewed"))


def test_a_pod_without_a_token_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_ACCOUNT", tmp_path)
    with pytest.raises(ValueError, match="has no service account"):
        asyncio.run(client.in_this_cluster().__aenter__())
