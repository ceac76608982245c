"""The few calls of the OCI distribution protocol that every registry answers: no deletes, referrers or chunks."""

import ipaddress
import os
import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qs, urljoin, urlsplit

import requests
from docker.auth import load_config
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase, HTTPBasicAuth
from requests.utils import DEFAULT_CA_BUNDLE_PATH, parse_dict_header
from urllib3 import BaseHTTPResponse, Retry

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import TransientError
from compilecache.support.text import printable

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"

_OTHER_MANIFESTS = (  # Unless we accept them, a tag that holds an image may look free.
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_PART = r"[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*"
_ADDRESS = re.compile(
    rf"oci://((?:[-\w.]+|\[[0-9a-f:]+\])(?::[0-9]{{1,5}})?)/({_PART}(?:/{_PART})*):(\w[-\w.]{{0,127}})(?:\?(ca=.+))?",
    re.ASCII,
)
_TIME_TO_CONNECT, _TIME_TO_ANSWER = 10, 300  # An answer comes only once an upload has been stored.
_LONGEST_WAIT, _WAITS = 300, 5  # That a registry may ask for, with Retry-After.
_DOCKER_HUB = "registry-1.docker.io"


class _Bearer(AuthBase):
    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _RetryAfter(Retry):
    def sleep_for_retry(self, response: BaseHTTPResponse) -> bool:
        if (seconds := self.get_retry_after(response) or 0) > _LONGEST_WAIT:
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, f"the registry asks us to come back in {seconds:.0f}s")
        return super().sleep_for_retry(response)


_WHEN_ASKED_TO = _RetryAfter(_WAITS, connect=0, read=False, other=0, allowed_methods=None, raise_on_status=False)


class _LoopbackOnly(HTTPAdapter):
    """Allows plain HTTP only to loopback. A redirect, an upload's location or a token's realm could lead elsewhere."""

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        if not _is_loopback(url := request.url or ""):
            raise CacheError(
                ErrorReason.STORE_UNAVAILABLE, f"the registry sends us to plain HTTP on {urlsplit(url).hostname}"
            )
        return super().send(request, *arguments, **options)


_ANONYMOUS = _Bearer("")  # With no auth at all, requests would look into ~/.netrc.


class RegistryClient:
    """A client for one tag. Every failure is a CacheError."""

    def __init__(self, address: str, pushes: bool) -> None:
        """Touches nothing yet. Raises ValueError."""
        if not (match := _ADDRESS.fullmatch(address)):
            raise ValueError("write a registry like oci://HOST/REPOSITORY:TAG, or that with ?ca=FILE, and no password")
        self._host, self._repository, self._tag, options = match.groups(default="")
        self.location = address.partition("?")[0]
        given, of_docker = parse_qs(options).get("ca", [""])[0], f"/etc/docker/certs.d/{self._host}/ca.crt"
        if given and not os.path.isfile(given):
            raise ValueError(f"there is no file {given}")
        self._own_authorities = [path for path in (given, of_docker) if os.path.isfile(path)]
        self._scope = f"repository:{self._repository}:{'pull,push' if pushes else 'pull'}"  # Only a push makes one.
        self._session = requests.Session()
        self._session.mount("https://", HTTPAdapter(max_retries=_WHEN_ASKED_TO))
        self._session.mount("http://", _LoopbackOnly(max_retries=_WHEN_ASKED_TO))
        # Harbor demands a CSRF token from whoever returns its cookie.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self._session.trust_env = not _is_loopback(f"//{self._host}")  # No proxy reaches it.
        self._auth: AuthBase = _ANONYMOUS

    def manifest(self, digest: str = "") -> bytes | None:
        """Returns that manifest, or else the tag's if there is one."""
        accepted = {"Accept": ", ".join((MANIFEST_TYPE, INDEX_TYPE, *_OTHER_MANIFESTS))}
        response = self._request("GET", f"manifests/{digest or self._tag}", accepted, may_be_absent=not digest)
        return response.content if response.ok else None

    def put_manifest(self, manifest: bytes, media_type: str, digest: str = "") -> None:
        """Without a digest, it moves the tag."""
        self._request("PUT", f"manifests/{digest or self._tag}", {"Content-Type": media_type}, manifest)

    @contextmanager
    def blob(self, digest: str, start: int, end: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
        """Yields whether the range was honoured, and the content. If it was not, that is the whole blob."""
        response = self._request("GET", f"blobs/{digest}", {"Range": f"bytes={start}-{end - 1}"})
        with self._errors(), response:
            yield response.status_code == 206, response.iter_content(1 << 20)

    def put_blob(self, digest: str, content: IO[bytes]) -> None:
        if self._request("HEAD", f"blobs/{digest}", may_be_absent=True).ok:
            return
        started = self._request("POST", "blobs/uploads/")
        place = urljoin(started.url, started.headers.get("Location", ""))
        place += f"{'&' if '?' in place else '?'}digest={digest}"
        self._request("PUT", place, {"Content-Type": "application/octet-stream"}, content)

    def _request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] = b"",
        may_be_absent: bool = False,
    ) -> requests.Response:
        def send() -> requests.Response:
            if not isinstance(body, bytes):
                body.seek(0)
            auth = self._auth if is_own else _ANONYMOUS
            return self._send(method, url, auth, headers=headers, data=body, stream="Range" in (headers or ()))

        with self._errors():
            url = urljoin(self._base, path if "://" in path else f"./{path}")
            is_own = urlsplit(url).hostname == urlsplit(self._base).hostname  # An upload may go to a bucket.
            if (response := send()).status_code == 401 and is_own:  # Also once a token has expired.
                self._auth = self._answer(response.headers.get("WWW-Authenticate", ""))
                response = send()
            if not (response.ok or (may_be_absent and response.status_code == 404)):
                raise self._refusal(response)
            return response

    def _send(self, method: str, url: str, auth: AuthBase, **options: Any) -> requests.Response:
        # The timeout for connecting also holds while a body is sent, and a registry may pause then.
        timeouts = _TIME_TO_ANSWER if method == "PUT" else _TIME_TO_CONNECT, _TIME_TO_ANSWER
        return self._session.request(method, url, auth=auth, verify=self._trusted.name, timeout=timeouts, **options)

    @cached_property
    def _trusted(self) -> IO[bytes]:
        """A file of the authorities to trust.

        It has the system's too, since tokens and blobs may come from elsewhere.
        """
        bundle = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
        for path in (ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH, *self._own_authorities):
            bundle.write(Path(path).read_bytes() + b"\n")
        return bundle

    @cached_property
    def _base(self) -> str:
        host, scheme = _DOCKER_HUB if self._host == "docker.io" else self._host, "https"
        if _is_loopback(f"//{host}"):
            with suppress(requests.RequestException):
                # A server that speaks TLS answers 400, or not at all.
                scheme = "http" if self._send("GET", f"http://{host}/v2/", _ANONYMOUS).status_code != 400 else scheme
        return f"{scheme}://{host}/v2/{self._repository}/"

    def _answer(self, challenge: str) -> AuthBase:
        scheme, _, rest = challenge.partition(" ")
        asked, login = parse_dict_header(rest), self._login
        name, password = (login.get(part, "").encode() for part in ("username", "password"))
        user = HTTPBasicAuth(name, password) if password else _ANONYMOUS
        if scheme.lower() != "bearer" or not (realm := asked.get("realm")):
            return user
        others = [s for s in (asked.get("scope") or "").split() if not s.startswith(f"repository:{self._repository}:")]
        wanted = {"service": asked.get("service"), "scope": [self._scope, *others]}
        if refresh_token := login.get("identitytoken"):
            grant = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "compilecache"}
            response = self._send("POST", realm, _ANONYMOUS, data=wanted | grant)
        else:
            response = self._send("GET", realm, user, params=wanted)
        if not response.ok:
            raise self._refusal(response)
        granted = response.json()
        return _Bearer(granted.get("token") or granted.get("access_token", ""))

    @property
    def _login(self) -> dict[str, str]:
        """What `docker login` or a credential helper has for this registry."""
        try:
            found = load_config().resolve_authconfig(self._host) or {}
        except (DockerException, ValueError) as error:
            raise CacheError(ErrorReason.ACCESS_DENIED, f"cannot read Docker's credentials: {error}") from error
        return {name.lower(): value for name, value in found.items() if value}

    def _refusal(self, response: requests.Response) -> CacheError:
        status = response.status_code
        message = f"{self.location} answered {status} {response.reason}: {printable(response.text.strip(), 300)}"
        if status in (401, 403):
            return CacheError(ErrorReason.ACCESS_DENIED, f"{message}; log in with `docker login {self._host}`")
        return (TransientError if status == 429 or status >= 500 else CacheError)(
            ErrorReason.STORE_UNAVAILABLE, message
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cause = "has no TLS that we trust; add ?ca=FILE for a private authority"
            elif re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)):
                cause = "speaks plain HTTP, which we use only on loopback; forward a local port to it, and name that"
            else:
                raise TransientError(ErrorReason.STORE_UNAVAILABLE, f"cannot reach {self.location}: {error}") from error
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, f"{self.location} {cause}: {error}") from error
        except requests.RequestException as error:
            raise TransientError(ErrorReason.STORE_UNAVAILABLE, f"cannot reach {self.location}: {error}") from error


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
