"""Tells the operator what happened, and learns how the model is doing. It may well be out of reach."""

import os
import socket
import time

import msgspec

from compilecache.api import names
from compilecache.api.agent import (
    MAX_SAVES_PER_REPORT,
    REPORT_PATH,
    Notice,
    OperatorContact,
    PickUp,
    Reply,
    Report,
    Save,
)
from compilecache.api.outcomes import StoreFigures
from compilecache.support.text import read_text
from compilecache.support.threads import Task

_TIMEOUT = 3.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0


class Reporter:
    def __init__(self) -> None:
        written = os.environ.get(names.OPERATOR_VARIABLE)
        self.contact = msgspec.json.decode(written, type=OperatorContact) if written else None
        self.reply: Reply | None = None  # To the latest attempt.
        self.saves: list[Save] = []
        self.notices: list[Notice] = []
        self.picked_up: PickUp | None = None
        self._next_at, self._pause = 0.0, _SHORTEST_PAUSE

    @property
    def has_news(self) -> bool:
        return bool(self.saves or self.notices)

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._next_at

    def send(self, store: StoreFigures | None = None) -> None:
        """News is kept until it arrives. Figures are not: by then, other pods may have reported newer ones."""
        del self.saves[:-MAX_SAVES_PER_REPORT]
        report = Report(list(self.saves), self.notices[-MAX_SAVES_PER_REPORT:], store, self.picked_up)
        attempt = Task(lambda: self._post(report))  # A name lookup heeds no timeout.
        self.reply = attempt.result() if attempt.wait(2 * _TIMEOUT) else None
        if self.reply:
            self.saves.clear()
            self.notices.clear()
        self._pause = _SHORTEST_PAUSE if self.reply else min(2 * self._pause, _LONGEST_PAUSE)
        self._next_at = time.monotonic() + self._pause

    def _post(self, report: Report) -> Reply | None:
        import http.client
        import ssl

        if not (contact := self.contact):
            return None
        headers = {"Authorization": f"Bearer {read_text(f'{names.POD_MOUNT}/token').strip()}"}
        try:
            trust = ssl.create_default_context(cadata=contact.ca)
            with _connect(contact) as plain, trust.wrap_socket(plain, server_hostname=contact.host) as secure:
                connection = http.client.HTTPConnection(contact.host)
                connection.sock = secure
                connection.request("POST", REPORT_PATH, msgspec.json.encode(report), headers)
                with connection.getresponse() as response:
                    return msgspec.json.decode(response.read(1 << 16), type=Reply) if response.status == 200 else None
        except (OSError, ValueError, http.client.HTTPException):
            return None


def _connect(contact: OperatorContact) -> socket.socket:
    try:
        return socket.create_connection((contact.host, contact.port), _TIMEOUT)
    except socket.gaierror:
        if not contact.address:
            raise
        return socket.create_connection((contact.address, contact.port), _TIMEOUT)
