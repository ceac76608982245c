"""A bucket's URL and its credentials, as settings for obstore."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct
from obstore.store import AzureStore, GCSStore, S3Store

from compilecache.api.names import BUCKET_PATTERN, ENDPOINT_PATTERN, REGION_PATTERN
from compilecache.api.outcomes import CacheError, Trouble

Client = S3Store | GCSStore | AzureStore

_CA = "ca.crt"
_DOCUMENTS = (_CA, "GOOGLE_SERVICE_ACCOUNT_KEY")  # The others go into headers, where obstore would panic on junk.
_OPTIONS = ("endpoint", "region", "credentials")
_MAX_SETTING = 1 << 20


class Timeouts(Struct, frozen=True):
    """In seconds. A request that has timed out is tried once more."""

    stall: float  # Until the answer begins, and between its parts.
    whole: float


class _Cloud(Struct, frozen=True):
    client: Any
    prefix: str
    settings: tuple[str, ...]  # Those that a Secret may give, as it may serve other programs too. The endpoint first.

    @property
    def variables(self) -> list[str]:
        return [self.prefix + setting for setting in self.settings]


_CLOUDS = {
    "s3": _Cloud(
        S3Store,
        "AWS_",
        (
            *("ENDPOINT_URL", "REGION", "DEFAULT_REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"),
            *("VIRTUAL_HOSTED_STYLE_REQUEST", "SKIP_SIGNATURE"),
        ),
    ),
    "gs": _Cloud(GCSStore, "GOOGLE_", ("BASE_URL", "SERVICE_ACCOUNT_KEY", "SKIP_SIGNATURE")),
    "az": _Cloud(
        AzureStore,
        "AZURE_",
        (
            *("STORAGE_ENDPOINT", "STORAGE_ACCOUNT_NAME", "STORAGE_ACCOUNT_KEY", "STORAGE_SAS_TOKEN"),
            *("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET"),
        ),
    ),
}


class Access(Struct, frozen=True):
    url: str
    endpoint: str = ""
    region: str = ""
    credentials: str = ""  # A folder like a mounted Secret: a file for each variable, and ca.crt.

    @classmethod
    def parse(cls, address: str) -> "Access":
        url, _, query = address.partition("?")
        options = dict(parse_qsl(query))
        if not re.fullmatch(BUCKET_PATTERN, url):  # Not quoted, since it may hold a password.
            raise ValueError("write a bucket like s3://bucket/prefix, gs://bucket/prefix or az://container/prefix")
        if unknown := options.keys() - _OPTIONS:
            raise ValueError(f"a bucket's URL takes {', '.join(_OPTIONS)}, and not {min(unknown)!r}")
        if not re.fullmatch(ENDPOINT_PATTERN, options.get("endpoint", "")):
            raise ValueError("write an endpoint like https://s3.example.com")
        if not re.fullmatch(REGION_PATTERN, options.get("region", "")):
            raise ValueError("write a region like us-east-1")
        return cls(url.rstrip("/"), **options)

    @property
    def _cloud(self) -> _Cloud:
        return _CLOUDS[self.url[:2]]

    def settings(self) -> dict[str, str]:
        """Read at each use, so that a running pod follows its Secret. They override the environment's."""
        known = self._cloud.variables
        given = {known[0]: self.endpoint.rstrip("/"), "AWS_REGION": self.region}
        return self._files([*known, _CA]) | {name: value for name, value in given.items() if value and name in known}

    def _files(self, wanted: list[str]) -> dict[str, str]:
        if not self.credentials:
            return {}
        folder, found = os.path.expanduser(self.credentials), {}
        try:
            for name in set(wanted).intersection(os.listdir(folder)):
                with open(f"{folder}/{name}", encoding="utf-8-sig", errors="replace") as file:
                    found[name] = file.read(_MAX_SETTING).strip()
        except OSError as error:
            raise CacheError(Trouble.ACCESS_DENIED, f"cannot read {error.filename}: {error.strerror}") from error
        if not found:
            cause = f"is missing, or has no {self._cloud.prefix}* that we know and no {_CA}"
        elif odd := [
            name for name, value in found.items() if not re.fullmatch("[!-~]+", value) and name not in _DOCUMENTS
        ]:
            cause = f"has an empty {odd[0]}, or characters in it that cannot be right"
        else:
            return found
        raise CacheError(Trouble.ACCESS_DENIED, f"the Secret or folder at {folder} {cause}")

    def client(self, settings: dict[str, str], timeouts: Timeouts) -> Client:
        cloud, config = self._cloud, {name: value for name, value in settings.items() if name != _CA}
        if (endpoint := config.get("AWS_ENDPOINT_URL")) and os.environ.get("AWS_ENDPOINT_URL_S3", endpoint) != endpoint:
            raise ValueError(f"the variable AWS_ENDPOINT_URL_S3 would override {endpoint}; unset it")
        inherited = [value for name, value in os.environ.items() if name.startswith(cloud.prefix)]
        options: dict[str, object] = {
            "connect_timeout": timedelta(seconds=min(timeouts.stall, 5)),
            "read_timeout": timedelta(seconds=timeouts.stall),
            "timeout": timedelta(seconds=timeouts.whole),
            "allow_http": any(value.startswith("http://") for value in [*config.values(), *inherited]),
        } | ({"root_certificate": settings[_CA]} if _CA in settings else {})
        backoff = {"max_backoff": timedelta(seconds=1)}
        retry = {"max_retries": 3, "retry_timeout": timedelta(seconds=1.5 * timeouts.stall), "backoff": backoff}
        built: Client = cloud.client.from_url(
            self.url, config=config, client_options=options, retry_config=retry, credential_provider=_keys(config)
        )
        return built


def _keys(config: dict[str, str]) -> Callable[[], dict[str, str | None]] | None:
    """As mere settings, they would be sent with the environment's session token."""
    if "AWS_ACCESS_KEY_ID" not in config:
        return None
    keys = {name.lower(): config.get(f"AWS_{name}", "") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
    return lambda: {**keys, "token": config.get("AWS_SESSION_TOKEN"), "expires_at": None}
