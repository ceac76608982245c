"""A command that runs in a container, as with `kubectl exec`. Each message begins with the number of its stream."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import msgspec

from compilecache.kube.client import ApiError
from compilecache.kube.connection import Connection
from compilecache.support.objects import Object, listed

STDIN, STDOUT, STDERR, _STATUS = range(4)
_LARGEST_MESSAGE = 256 << 10
_PING_EVERY = 15.0  # Load balancers close a connection that is quiet.


class RemoteCommand:
    """Its methods raise ApiError."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._pinging = asyncio.create_task(self._keep_open())
        self.status = -1  # Its exit status, once it has ended.

    @classmethod
    async def start(
        cls, connection: Connection, pod_path: str, container: str, command: Sequence[str], has_input: bool
    ) -> "RemoteCommand":
        query = [("container", container), ("stdin", str(has_input)), ("stdout", "true"), ("stderr", "true")]
        return cls(await connection.web_socket(f"{pod_path}/exec", [*query, *(("command", word) for word in command)]))

    async def read(self) -> tuple[int, bytes] | None:
        """Returns the next output with its stream, or None once the command has ended."""
        while (message := await self._socket.receive()).type == aiohttp.WSMsgType.BINARY:
            if len(message.data) > 1 and message.data[0] in (STDOUT, STDERR):
                return message.data[0], message.data[1:]
            if len(message.data) > 1 and message.data[0] == _STATUS:
                self.status = _exit_status(msgspec.json.decode(message.data[1:], type=Object))
                return None
        raise ApiError(0, "the connection to the container broke")

    async def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _LARGEST_MESSAGE):
                await self._socket.send_bytes(bytes([STDIN]) + data[start : start + _LARGEST_MESSAGE])
        except (aiohttp.ClientError, OSError):
            raise ApiError(0, "the connection to the container broke") from None

    async def close(self) -> None:
        self._pinging.cancel()
        await self._socket.close()

    async def _keep_open(self) -> None:
        with suppress(aiohttp.ClientError, OSError):
            while True:
                await asyncio.sleep(_PING_EVERY)
                await self._socket.ping()


def _exit_status(ending: Object) -> int:
    if ending.get("status") == "Success":
        return 0
    for cause in listed(ending, "details", "causes"):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ApiError(0, str(ending.get("message")))
