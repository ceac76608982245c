"""Kubernetes' programs take authorities that Python's default context refuses, from 3.13 or before."""

import http.client
import ssl
from http.server import BaseHTTPRequestHandler

from compilecache.support.tls import trusting
from hack.testbed import servers
from tests.helpers import serving


def test_an_authority_without_a_key_usage_is_trusted(tmp_path):
    authority, served = servers.make_certificate(tmp_path, "127.0.0.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    served.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with serving(BaseHTTPRequestHandler, served) as server:
        connection = http.client.HTTPSConnection("127.0.0.1", server.server_port, context=trusting(authority))
        connection.request("GET", "/")
        assert connection.getresponse().status == 501
        connection.close()
