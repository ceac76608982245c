"""kopf denies an object when a handler fails. We never do."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from compilecache.controller.cluster import Cluster
from compilecache.controller.replica import Replica
from compilecache.controller.server import Server
from compilecache.support.clock import Clock


def server():
    replica = Replica(Cluster(None, (), Clock(), None), None, None, "")
    return Server(SimpleNamespace(peer_token="secret"), replica, (0, 0), lambda _: [])


async def raises(*_, **__):
    raise KeyError("containers")


async def denies(*_, **__):
    return {"response": {"uid": "1", "allowed": False, "patch": "e30=", "status": {"message": "containers"}}}


@pytest.mark.parametrize("handlers", [raises, denies])
def test_any_error_admits_the_object_unchanged_with_a_warning(handlers):
    async def ask():
        async with TestClient(TestServer(server().secure(handlers))) as client:
            answer = await client.post("/pods", json={"request": {"uid": "1", "object": {"large": "x" * 3_000_000}}})
            return (await answer.json())["response"]

    response = asyncio.run(ask())
    [warning] = response.pop("warnings")
    assert response == {"uid": "1", "allowed": True}
    assert "containers" in warning


@pytest.mark.parametrize(("token", "status"), [("secret", 200), ("", 401), ("a pod's", 401)])
def test_only_a_replica_may_ask_things_of_the_leader(token, status):
    pause = {"reason": "", "message": "", "since": ""}

    async def ask():
        async with TestClient(TestServer(server().secure(raises))) as client:
            request = {"type": "TrialRequest", "cache": ["ns", "c"], "pause": pause}
            return (await client.post("/v1/leader", json=request, headers={"Authorization": f"Bearer {token}"})).status

    assert asyncio.run(ask()) == status
