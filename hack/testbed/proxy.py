"""Stands before an HTTP server on loopback, counts what passes, and breaks on demand."""

import re
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress

_REQUEST = re.compile(rb"([A-Z]+) /\S* HTTP/1.1\r\n")


class Proxy:
    def __init__(self, endpoint, edit=lambda request: request):
        self._edit = edit
        self.requests = Counter()  # By method.
        self.bytes_served = 0
        self.fault = lambda data, is_answer: None  # May return "drop", "hang", or the bytes of an answer.
        self._upstream = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        self._server = socket.create_server(("127.0.0.1", 0), backlog=1000)
        self._counting = threading.Lock()
        self.endpoint = f"http://127.0.0.1:{self._server.getsockname()[1]}"

    @contextmanager
    def running(self):
        threading.Thread(target=self._accept, daemon=True).start()
        with self._server:
            yield self
            self._server.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._server.accept()[0], socket.create_connection(self._upstream)
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, target, is_answer in ((*ends, False), (*reversed(ends), True)):
                    threading.Thread(target=self._pump, args=(source, target, is_answer), daemon=True).start()

    def _pump(self, source, target, is_answer):
        with suppress(OSError), source:
            while (data := source.recv(1 << 18)) and (fault := self.fault(data, is_answer)) != "drop":
                with self._counting:
                    self.bytes_served += len(data) * is_answer
                    if request := _REQUEST.match(data):
                        self.requests[request[1].decode()] += 1
                if isinstance(fault, bytes):
                    source.sendall(fault)
                    break
                if fault != "hang":
                    target.sendall(data if is_answer else self._edit(data))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
