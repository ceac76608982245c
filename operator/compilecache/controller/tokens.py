"""Which pod a token belongs to, and how often a caller may ask."""

from http import HTTPStatus

from msgspec import Struct, field

from compilecache.api import names
from compilecache.controller import kube
from compilecache.controller.kube import Kube

REVIEW_HOLDS_FOR = 86400.0  # A token's life. It also ends with its pod, which every request checks.


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, cause: str = "") -> None:
        super().__init__(cause or status.phrase)
        self.status = status


class Allowance(Struct):
    """A token bucket."""

    per_second: float
    burst: float
    used: float = 0
    at: float = 0

    def take(self, now: float, amount: float = 1) -> None:
        self.used, self.at = max(0, self.used - (now - self.at) * self.per_second), now
        if self.used + amount > self.burst:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS)
        self.used += amount


class Identity(Struct, frozen=True):
    """A pod's."""

    namespace: str
    name: str
    uid: str


class _User(Struct):
    username: str = ""
    extra: dict[str, list[str]] = {}


class _Verdict(Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = field(default_factory=_User)


class _TokenReview(Struct):
    status: _Verdict


def check_form(token: str) -> None:
    """For before a request to the API server is spent on it."""
    if token.count(".") != 2 or not token.isascii():
        raise RefusedError(HTTPStatus.UNAUTHORIZED)


async def review(api: Kube, token: str) -> Identity:
    asked = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
    verdict = (await api.create(kube.TOKEN_REVIEWS.path(), asked, _TokenReview)).status
    account = verdict.user.username.split(":")
    name, uid = (verdict.user.extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
    valid = verdict.authenticated and names.TOKEN_AUDIENCE in verdict.audiences
    if not (valid and name and uid and account[:2] == ["system", "serviceaccount"]):
        raise RefusedError(HTTPStatus.UNAUTHORIZED)
    return Identity(account[2], name[0], uid[0])
