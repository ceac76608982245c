"""Which pod a token belongs to, and how often a caller may ask."""

import base64
from collections import defaultdict
from collections.abc import Callable
from hashlib import sha256
from http import HTTPStatus

from msgspec import Struct, field

from compilecache.api import names
from compilecache.kube import resources
from compilecache.kube.client import Kube
from compilecache.support.clock import Clock
from compilecache.support.text import decoded

_REVIEW_HOLDS_FOR = 86400.0  # A token's life. It also ends with its pod, which every request checks.


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, cause: str = "") -> None:
        super().__init__(cause or status.phrase)
        self.status = status


class RateLimit(Struct):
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


class PodIdentity(Struct, frozen=True):
    """The pod that a token belongs to."""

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


class _BoundPod(Struct):
    name: str
    uid: str


class _Binding(Struct):
    namespace: str
    pod: _BoundPod


class _Claims(Struct):
    binding: _Binding = field(name="kubernetes.io")


class _ReviewLimits:
    """Limits the reviews that callers make us ask for, so that false tokens cannot use up those of real pods."""

    def __init__(self) -> None:
        self._of_a_pod: dict[tuple[PodIdentity, str], RateLimit] = defaultdict(lambda: RateLimit(0.2, burst=20))
        self._of_a_namespace: dict[str, RateLimit] = defaultdict(lambda: RateLimit(100, burst=5000))
        self._of_a_stranger: dict[str, RateLimit] = defaultdict(lambda: RateLimit(5, burst=300))
        self._of_all_strangers = RateLimit(50, burst=500)

    def take(self, pod: PodIdentity | None, address: str, now: float) -> None:
        """`pod` is the one that the token names, if we watch it. A stranger cannot guess its uid."""
        if pod:
            self._of_a_pod[pod, address].take(now)
            self._of_a_namespace[pod.namespace].take(now)
        else:
            self._of_a_stranger[address].take(now)
            self._of_all_strangers.take(now)


class Reviews:
    """Remembers which pod each token belongs to, so that the API server is asked once for a token."""

    def __init__(self, api: Kube, clock: Clock, exists: Callable[[PodIdentity], bool]) -> None:
        self._kube, self._now, self._exists = api, clock.monotonic, exists
        self._reviewed: dict[bytes, tuple[PodIdentity, float]] = {}  # By a token's hash, with the time of its review.
        self._limits = _ReviewLimits()

    async def identity(self, token: str, address: str) -> PodIdentity:
        """Returns the pod of the token that came from this address. Raises RefusedError or ApiError."""
        if token.count(".") != 2 or not token.isascii():
            raise RefusedError(HTTPStatus.UNAUTHORIZED)
        if (digest := sha256(token.encode()).digest()) not in self._reviewed:
            named = _named_pod(token)
            self._limits.take(named if named and self._exists(named) else None, address, self._now())
            self._reviewed[digest] = await _review(self._kube, token), self._now()
        return self._reviewed[digest][0]

    def expire(self) -> None:
        """Forgets old tokens, and those of pods that no longer exist."""
        self._reviewed = {
            digest: (pod, reviewed_at)
            for digest, (pod, reviewed_at) in self._reviewed.items()
            if self._exists(pod) and self._now() - reviewed_at < _REVIEW_HOLDS_FOR
        }
        self._limits = _ReviewLimits()


def _named_pod(token: str) -> PodIdentity | None:
    """Returns the pod that a token claims to be of. Only a review tells whether that is true."""
    try:
        claims = decoded(base64.urlsafe_b64decode(token.split(".")[1] + "=="), _Claims)
    except ValueError:
        return None
    return PodIdentity(claims.binding.namespace, claims.binding.pod.name, claims.binding.pod.uid) if claims else None


async def _review(api: Kube, token: str) -> PodIdentity:
    asked = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
    verdict = (await api.create(resources.TOKEN_REVIEWS.path(), asked, _TokenReview)).status
    account = verdict.user.username.split(":")
    name, uid = (verdict.user.extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
    valid = verdict.authenticated and names.TOKEN_AUDIENCE in verdict.audiences
    if not (valid and name and uid and account[:2] == ["system", "serviceaccount"]):
        raise RefusedError(HTTPStatus.UNAUTHORIZED)
    return PodIdentity(account[2], name[0], uid[0])
