"""Debian's docker-registry on loopback, and a token service for it."""

import base64
import json
import re
import socket
import time
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from compilecache.kube.authority import new_authority
from hack.testbed import servers
from hack.testbed.cluster import eventually

PASSWORD = "sesame: ö"
_ACTIONS = {"writer": ["pull", "push"], "reader": ["pull"]}  # By user. Anyone else may do nothing.


@dataclass
class Registry:
    host: str
    folder: Path

    def requests(self):
        """The method and the path of each so far."""
        return re.findall(r'"([A-Z]+) (/\S*) HTTP', (self.folder / "log").read_text())


@contextmanager
def registry(folder, tls=False, auth=None):
    """With TLS, its authority is ca.crt in the folder. It allows no deletes."""
    folder.mkdir()
    reserved = servers.reserved_port()
    port = reserved.getsockname()[1]
    http = {"addr": f"127.0.0.1:{port}"}
    if tls:
        servers.make_certificate(folder, "127.0.0.1")
        http["tls"] = {"certificate": "tls.crt", "key": "tls.key"}
    config = {"version": "0.1", "http": http, "storage": {"filesystem": {"rootdirectory": str(folder / "data")}}}
    (folder / "config.yml").write_text(json.dumps(config | ({"auth": auth} if auth else {})))

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with reserved, servers.running([], [servers.program("docker-registry"), "serve", "config.yml"], folder):
        eventually(listens, interval=0.05)
        yield Registry(http["addr"], folder)


class TokenService(BaseHTTPRequestHandler):
    """A user's name also serves as an identity token. A writer gets nothing unless it asks to push."""

    authority = new_authority()

    @classmethod
    def settings(cls, port, folder):
        (bundle := folder / "tokens.crt").write_bytes(cls.authority.certificate)
        realm = f"http://127.0.0.1:{port}/token"
        return {"token": {"realm": realm, "service": "registry", "issuer": "tests", "rootcertbundle": str(bundle)}}

    def do_GET(self):
        user, _, password = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode().partition(":")
        self._grant(user, parse_qs(urlsplit(self.path).query), is_known=not user or password == PASSWORD)

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._grant(form["refresh_token"][0], form, is_known=True)

    def _grant(self, user, asked, is_known):
        access = [
            {"type": kind, "name": name, "actions": [a for a in actions.split(",") if a in _ACTIONS.get(user, ())]}
            for kind, name, actions in (scope.split(":") for scope in asked.get("scope", ()))
            if user != "writer" or "push" in actions
        ]
        now = int(time.time())
        claims = {"iss": "tests", "sub": user, "aud": asked["service"][0], "jti": uuid.uuid4().hex, "access": access}
        token = self._signed(claims | {"iat": now, "nbf": now - 60, "exp": now + 3600})
        self.send_response(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"token": token} if is_known else {}).encode())

    def _signed(self, claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        certificate = "".join(self.authority.certificate.decode().splitlines()[1:-1])
        parts = ({"alg": "ES256", "typ": "JWT", "x5c": [certificate]}, claims)
        text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        key = serialization.load_pem_private_key(self.authority.key, None)
        numbers = utils.decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
        return (text + b"." + encoded(b"".join(number.to_bytes(32) for number in numbers))).decode()

    def log_message(self, *_):
        pass


class Rules(BaseHTTPRequestHandler):
    """Stands before the registry at `upstream`, and acts as a hosted one does. Tests override its hooks."""

    protocol_version = "HTTP/1.1"
    upstream = ""
    more_headers = ()

    def before_the_body(self):
        pass

    def refusal(self, body):
        """May return a status and headers."""

    def pass_on(self):
        self.before_the_body()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refused := self.refusal(body):
            (status, headers), content = refused, b""
            headers = [*headers.items(), ("Content-Length", "0")]
        else:
            with closing(HTTPConnection(self.upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                status, content = answer.status, answer.read()
                headers = answer.getheaders()
        self.send_response_only(status)
        for header in (*headers, *self.more_headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = pass_on
