"""A sidecar's connection to the operator."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec

from compilecache.api import names
from compilecache.protocol.pod_config import OperatorContact
from compilecache.protocol.reports import REPORT_PATH, Reply, Report
from compilecache.support.threads import Task

Post = Callable[[Report], Reply]

_TIMEOUT = 3.0


class UnreachableError(Exception):
    pass


class UnknownPodError(UnreachableError):
    """The operator is there and knows the pod's token, but has not injected that pod."""


class BusyError(UnreachableError):
    """The operator is there, and has too much to do."""


def attempts() -> Iterator[None]:
    """Yields three times, with a pause between them, since a new pod's network may take a moment."""
    for pause in (0, 1, 2):
        time.sleep(pause)
        yield


def operator_contact() -> OperatorContact | None:
    written = os.environ.get(names.OPERATOR_VARIABLE)
    return msgspec.json.decode(written, type=OperatorContact) if written else None


def post(report: Report) -> Reply:
    """Sends a report. Raises UnreachableError, which names the cause."""
    import http.client

    if not (contact := operator_contact()):
        raise UnreachableError("the pod was given no operator's address")
    patience = _TIMEOUT + (report.offer.hold if report.offer else 0)
    attempt = Task(lambda: _post(contact, report, patience))  # A name lookup has no timeout of its own.
    try:
        if attempt.wait(_TIMEOUT + patience):
            return attempt.result()
        raise TimeoutError("timed out")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnreachableError(f"{contact.host}:{contact.port}: {error}") from None


def _post(contact: OperatorContact, report: Report, patience: float) -> Reply:
    from compilecache.support import tls

    trust, timeouts = tls.trusting(contact.ca), (_TIMEOUT, patience)
    with closing(tls.connect(contact.host, contact.address, contact.port, trust, timeouts)) as connection:
        connection.request("POST", REPORT_PATH, msgspec.json.encode(report), tls.bearer(f"{names.POD_MOUNT}/token"))
        with connection.getresponse() as response:
            if response.status == 429:
                raise BusyError("it is busy")
            if response.status == 403:
                raise UnknownPodError(f"{contact.host}:{contact.port}: it answered 403 {response.reason}")
            if response.status != 200:
                raise ConnectionError(f"it answered {response.status} {response.reason}")
            return msgspec.json.decode(response.read(1 << 16), type=Reply)
