"""Reaches a Service, and trusts its authority as Kubernetes' own programs do, in every version of Python."""

import socket
import ssl
from http.client import HTTPConnection

from compilecache.support.text import read_text


def trusting(authority: str) -> ssl.SSLContext:
    """Returns a context that trusts this authority.

    It may be an intermediate. It may also lack extensions that Python 3.13 demands by default, as on some EKS clusters.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authority)
    return context


def connect(
    host: str,
    fallback_address: str,
    port: int,
    trust: ssl.SSLContext,
    timeouts: tuple[float, float],
) -> HTTPConnection:
    """Opens an HTTPS connection. `timeouts` are for connecting, and for each step after it.

    `fallback_address` is for a pod that does not use the cluster's DNS.
    """
    try:
        plain = socket.create_connection((host, port), timeouts[0])
    except socket.gaierror:
        if not fallback_address:
            raise
        plain = socket.create_connection((fallback_address, port), timeouts[0])
    with plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        plain.settimeout(timeouts[1])
        connection = HTTPConnection(host)
        connection.sock = trust.wrap_socket(plain, server_hostname=host)
    return connection


def bearer(token_file: str) -> dict[str, str]:
    """Returns the header for a token. It is read for each request, since the kubelet renews it."""
    return {"Authorization": f"Bearer {read_text(token_file).strip()}"}
