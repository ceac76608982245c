"""kopf denies an object when a handler fails. We never do."""

import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer

from compilecache.controller.server import Server


async def raises(*_, **__):
    raise KeyError("containers")


async def denies(*_, **__):
    return {"response": {"uid": "1", "allowed": False, "patch": "e30=", "status": {"message": "containers"}}}


@pytest.mark.parametrize("handlers", [raises, denies])
def test_any_error_admits_the_object_unchanged_with_a_warning(handlers):
    async def ask():
        async with TestClient(TestServer(Server(None, None, str).secure(handlers))) as client:
            answer = await client.post("/pods", json={"request": {"uid": "1", "object": {"large": "x" * 3_000_000}}})
            return (await answer.json())["response"]

    response = asyncio.run(ask())
    [warning] = response.pop("warnings")
    assert response == {"uid": "1", "allowed": True}
    assert "containers" in warning
