"""A bucket's URL and its credentials, as settings for obstore."""

import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct
from obstore.store import AzureStore, GCSStore, S3Store

from compilecache.api.names import BUCKET_PATTERN
from compilecache.api.outcomes import CacheError, Trouble

Client = S3Store | GCSStore | AzureStore

_CA = "ca.crt"
_DOCUMENTS = (_CA, "GOOGLE_SERVICE_ACCOUNT_KEY")  # The others go into headers, where obstore would panic on junk.
_OPTIONS = ("endpoint", "region", "credentials")
_MAX_SETTING = 1 << 20
_UPLOAD_TIMEOUT = 120  # Of one part, on a slow link. A read is given up as soon as it stalls.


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
        if not re.fullmatch(r"(https?://[-A-Za-z0-9_.:/\[\]]+)?", options.get("endpoint", "")):
            raise ValueError("write an endpoint like https://s3.example.com")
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

    def client(self, settings: dict[str, str], patience: float, for_uploads: bool) -> Client:
        cloud, config = self._cloud, {name: value for name, value in settings.items() if name != _CA}
        inherited = [value for name, value in os.environ.items() if name.startswith(cloud.prefix)]
        stall = timedelta(seconds=patience / 4)
        options: dict[str, object] = {"connect_timeout": stall, "timeout": timedelta(seconds=_UPLOAD_TIMEOUT)}
        options |= {} if for_uploads else {"read_timeout": stall}
        options |= {"root_certificate": settings[_CA]} if _CA in settings else {}
        options["allow_http"] = any(value.startswith("http://") for value in [*config.values(), *inherited])
        retry = {"max_retries": 3, "retry_timeout": stall, "backoff": {"max_backoff": timedelta(seconds=1)}}
        built: Client = cloud.client.from_url(self.url, config=config, client_options=options, retry_config=retry)
        return built
