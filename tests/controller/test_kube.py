"""What real HTTP brings that the API server in memory does not."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.aio.client import ApiClient, Configuration

from compilecache.controller import kube
from compilecache.controller.informer import Informer
from compilecache.controller.kube import ApiError, HttpTransport, Kube
from compilecache.injection.kinds import AnyObject

PROXY_PAGE = b"<html>Please sign in</html>\n"


@asynccontextmanager
async def answering(*answers):
    """An API server that gives these answers, and then empty ones."""
    left = list(answers)

    async def answer(_):
        return web.Response(body=left.pop(0) if left else b"")

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server, ApiClient(Configuration(host=f"http://127.0.0.1:{server.port}")) as client:
        yield Kube(HttpTransport(client))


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
        pods, arrived = Informer(kube.PODS, AnyObject), asyncio.Event()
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
            await api.get(kube.PODS.path("ns", "model"), AnyObject)

    with pytest.raises(ApiError, match="cannot be read") as error:
        asyncio.run(get())
    assert error.value.status == 0


def test_a_request_that_times_out_says_so(monkeypatch):
    async def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(HttpTransport, "_send", time_out)
    with pytest.raises(ApiError, match="TimeoutError"):
        asyncio.run(Kube(HttpTransport(None)).get("/api", AnyObject))
