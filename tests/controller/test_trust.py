"""Kubernetes' programs take authorities that Python's default context refuses, from 3.13 or before."""

import http.client
from http.server import BaseHTTPRequestHandler

from compilecache.support.tls import trusting
from tests.helpers import loopback_tls, serving


def test_an_authority_without_a_key_usage_is_trusted(tmp_path):
    authority, served = loopback_tls(tmp_path)
    with serving(BaseHTTPRequestHandler, served) as server:
        connection = http.client.HTTPSConnection("127.0.0.1", server.server_port, context=trusting(authority))
        connection.request("GET", "/")
        assert connection.getresponse().status == 501
        connection.close()
