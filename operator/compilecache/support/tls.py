"""Reaches a Service, and trusts its authority as Kubernetes' own programs do, in every version of Python."""

import socket
import ssl


def trusting(authority: str) -> ssl.SSLContext:
    """It may be an intermediate. It may also lack extensions that Python 3.13 demands by default, as on some EKS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authority)
    return context


def connect(host: str, address: str, port: int, timeout: float) -> socket.socket:
    """`address` is for a pod that does not use the cluster's DNS."""
    try:
        connection = socket.create_connection((host, port), timeout)
    except socket.gaierror:
        if not address:
            raise
        connection = socket.create_connection((address, port), timeout)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection
