"""How the preStop hook tells the sidecar that the pod is going, and waits for the save that follows."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from compilecache.api.names import STATE

_SOCKET = f"{STATE}/drain"
_TIMEOUT = 10


def announce(timeout: float = _TIMEOUT) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(_SOCKET)
        connection.recv(1)


def listen(save_now: Callable[[], object]) -> None:
    """Calls `save_now` for each preStop hook, which returns when that does. Without a socket, SIGTERM still saves."""

    def serve() -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
            os.makedirs(STATE, exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(_SOCKET)
            server.bind(_SOCKET)
            server.listen()
            while True:
                with server.accept()[0]:
                    save_now()

    threading.Thread(target=serve, daemon=True).start()  # Not a Task, whose imports would slow the hook.
