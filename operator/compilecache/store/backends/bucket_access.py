"""A bucket's URL and its credentials, as settings for obstore."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from urllib.parse import parse_qsl

from msgspec import Struct
from obstore.store import AzureStore, GCSStore, S3Store

from compilecache.api.names import BUCKET_PATTERN, ENDPOINT_PATTERN, REGION_PATTERN
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.clouds import CLOUDS, Cloud

Client = S3Store | GCSStore | AzureStore

_CA = "ca.crt"
# The others go into headers, where obstore would panic on junk.
_DOCUMENT = re.compile(rf"{re.escape(_CA)}|GOOGLE_SERVICE_ACCOUNT_KEY|.*_PROXY_CA_CERTIFICATE")
# Without one of these, requests would go to another server or under another identity.
_VITAL = re.compile(
    r"(ACCESS_KEY(_ID)?|ACCOUNT_(NAME|KEY)|(SESSION|SAS)_TOKEN|CLIENT_SECRET|(ENDPOINT|BASE)_URL|STORAGE_ENDPOINT)$"
)
# obstore reads these variables, and then drops them for the options that we give it.
_CLIENT_OPTION = re.compile(r"[A-Z]+_(PROXY_.*|HTTP[12]_.*|POOL_.*|.*_CERTIFICATES|RANDOMIZE_ADDRESSES|USER_AGENT)")
_AZURE_CREDENTIALS = {
    "AZURE_STORAGE_TOKEN": "bearer_token",
    "AZURE_STORAGE_ACCOUNT_KEY": "access_key",
    "AZURE_CLIENT_SECRET": "client_secret",
    "AZURE_STORAGE_SAS_TOKEN": "sas_token",
}
_OPTIONS = ("endpoint", "region", "credentials")
_MAX_SETTING = 1 << 20


class Timeouts(Struct, frozen=True):
    """A request's timeouts, in seconds."""

    stall: float  # Until the answer begins, and between its parts.
    whole: float
    retry_for: float = 0  # For what retry.py cannot send again.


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
    def _cloud(self) -> Cloud:
        return CLOUDS[self.url[:2]]

    def settings(self) -> dict[str, str]:
        """Returns the settings that override the environment's.

        They are read at each use, so a pod follows its Secret.
        """
        cloud, files = self._cloud, {name: value for name, value in self._files().items() if _is_usable(name, value)}
        renamed = {proper: files[alias] for alias, proper in reversed(cloud.aliases.items()) if alias in files}
        found = renamed | {name: value for name, value in files.items() if name not in cloud.aliases}
        given = {cloud.endpoint: self.endpoint.rstrip("/"), "AWS_REGION": self.region}
        found |= {name: value for name, value in given.items() if value and name.startswith(cloud.prefix)}
        if "GOOGLE_SERVICE_ACCOUNT_KEY" in found:  # obstore refuses both, and to other programs this is an address.
            found.pop("GOOGLE_SERVICE_ACCOUNT", None)
        return _implied_for_azure(found) | found

    def unknown_settings(self) -> list[str]:
        """Returns the Secret's keys that cannot be used.

        Those without the cloud's prefix are taken for another program's.
        """
        cloud = self._cloud
        unknown = [name for name in self._names() if name.upper().startswith(cloud.prefix) and not cloud.knows(name)]
        return sorted(
            unknown + [name for name, value in self._files().items() if value and not _is_usable(name, value)]
        )

    def _names(self) -> list[str]:
        try:
            return os.listdir(os.path.expanduser(self.credentials)) if self.credentials else []
        except OSError as error:
            raise _unreadable(error) from error

    def _files(self) -> dict[str, str]:
        cloud, folder, found = self._cloud, os.path.expanduser(self.credentials), {}
        for name in self._names():
            if name == _CA or (cloud.knows(name) and name not in cloud.from_the_url):
                try:
                    with open(f"{folder}/{name}", encoding="utf-8-sig", errors="replace") as file:
                        found[name] = file.read(_MAX_SETTING).strip()
                except OSError as error:
                    raise _unreadable(error) from error
        if self.credentials and not found:
            cause = f"is missing, or has no {cloud.prefix}* that we know and no {_CA}"
        elif odd := [name for name, value in found.items() if _VITAL.search(name) and not _is_usable(name, value)]:
            cause = f"has an empty {odd[0]}, or characters in it that cannot be right"
        else:
            return found
        raise CacheError(ErrorReason.ACCESS_DENIED, f"the Secret or folder at {folder} {cause}")

    def inherited(self) -> dict[str, str]:
        """Returns the settings in the environment."""
        return {name: value for name, value in os.environ.items() if self._cloud.knows(name)}

    def client(self, settings: dict[str, str], timeouts: Timeouts) -> Client:
        cloud, inherited = self._cloud, self.inherited()
        config = {name: value for name, value in inherited.items() if _CLIENT_OPTION.fullmatch(name)}
        config |= {name: value for name, value in settings.items() if name != _CA}
        options: dict[str, object] = {
            "connect_timeout": timedelta(seconds=min(timeouts.stall, 5)),
            "read_timeout": timedelta(seconds=timeouts.stall),
            "timeout": timedelta(seconds=timeouts.whole),
            "allow_http": any(value.startswith("http://") for value in [*config.values(), *inherited.values()]),
        } | ({"root_certificate": settings[_CA]} if _CA in settings else {})
        retry = {
            "max_retries": 100 if timeouts.retry_for else 0,
            "retry_timeout": timedelta(seconds=timeouts.retry_for),
            "backoff": {"max_backoff": timedelta(seconds=2)},
        }
        bucket, _, prefix = self.url.partition("//")[2].partition("/")  # from_url cannot take every setting.
        built: Client = cloud.client(
            bucket,
            prefix=prefix or None,
            config=config,
            client_options=options,
            retry_config=retry,
            credential_provider=_keys(config),
        )
        return built


def _is_usable(name: str, value: str) -> bool:
    return bool(re.fullmatch("[ -~]+", value) or (value and _DOCUMENT.fullmatch(name)))


def _unreadable(error: OSError) -> CacheError:
    return CacheError(ErrorReason.ACCESS_DENIED, f"cannot read {error.filename}: {error.strerror}")


def _implied_for_azure(settings: dict[str, str]) -> dict[str, str]:
    """Returns the account that the endpoint names, and the kind of credential.

    Without that, an injected identity would win.
    """
    account = re.match(r"https://(\w+)\.(privatelink\.)?blob\.core\.", settings.get("AZURE_STORAGE_ENDPOINT", ""))
    kind = next((kind for name, kind in _AZURE_CREDENTIALS.items() if name in settings), None)
    implied = {"AZURE_STORAGE_ACCOUNT_NAME": account and account[1], "AZURE_CREDENTIAL_TYPE": kind}
    return {name: value for name, value in implied.items() if value}


def _keys(config: dict[str, str]) -> Callable[[], dict[str, str | None]] | None:
    """Returns a provider of the Secret's AWS keys.

    As mere settings, they would be sent with the environment's session token.
    """
    if "AWS_ACCESS_KEY_ID" not in config:
        return None
    keys = {name.lower(): config.get(f"AWS_{name}", "") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
    return lambda: {**keys, "token": config.get("AWS_SESSION_TOKEN"), "expires_at": None}
