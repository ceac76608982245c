"""A cluster as its user reaches it: with their kubeconfig, and from code that is not asynchronous."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Coroutine
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from requests.utils import get_environ_proxies, select_proxy

from compilecache.kube.client import ApiError
from compilecache.kube.connection import ACCOUNT, Connection, as_this_pod
from compilecache.support.objects import Object
from compilecache.support.text import read_text

T = TypeVar("T")


class Login(NamedTuple):
    connection: Connection
    namespace: str  # The context's.


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs a request on the thread that has all connections. Any other thread may call this."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def log_in(context: str | None) -> Login:
    """Finds a cluster as kubectl does: in the kubeconfig, or else around this pod. Raises ApiError."""
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        if existing := [path for path in paths.split(os.pathsep) if _has_content(path)]:
            return _from_kubeconfig(KubeConfigMerger(os.pathsep.join(existing)), context)
        if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ValueError("there is no such file")
        return Login(Connection(as_this_pod()), read_text(f"{ACCOUNT}/namespace").strip())
    except (ConfigException, OSError, ValueError, yaml.YAMLError) as error:
        raise ApiError(0, f"cannot use the kubeconfig {paths}: {error}") from None


def _has_content(path: str) -> bool:
    file = Path(path).expanduser()
    return file.is_file() and bool(yaml.safe_load(file.read_bytes()))


def _from_kubeconfig(files: KubeConfigMerger, context: str | None) -> Login:
    # For kubectl the first file that names a context decides, and for the package the last.
    context = context or next(filter(None, (own.get("current-context") for own in files.config_files.values())), None)
    configuration = Configuration()
    # The package puts a private key into a file, which is needed only until the connection has read it.
    with tempfile.TemporaryDirectory() as folder:
        # This loader, unlike the asynchronous one, renews a plugin's token and lets the plugin ask for a login.
        loader = KubeConfigLoader(
            files.config, context, config_base_path=None, config_persister=files.save_changes, temp_file_path=folder
        )
        loader.load_and_set(configuration)
        configuration.proxy = configuration.proxy or _proxy_for(configuration.host)
        if configuration.proxy and configuration.proxy.startswith("socks"):
            raise ValueError("a SOCKS proxy is not supported; point a context at `kubectl proxy`")
        chosen = loader.current_context["context"]
        user = _user(files, chosen)
        if "exec" in user and not (configuration.api_key or configuration.cert_file):  # The package only logs that.
            raise ValueError("its plugin gave no credentials")
        return Login(Connection(configuration, _impersonation(user)), chosen.get("namespace") or "default")


def _proxy_for(server: str) -> str | None:
    """Returns the environment's proxy. aiohttp would ignore the CIDRs in NO_PROXY."""
    if urlsplit(server).hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    return select_proxy(server, get_environ_proxies(server))


def _user(files: KubeConfigMerger, context: dict[str, str]) -> Object:
    entry = files.config.safe_get("users") and files.config["users"].get_with_name(context.get("user"), safe=True)
    return (entry.safe_get("user") if entry else None) or {}


def _impersonation(user: Object) -> dict[str, str]:
    """Returns the headers for a user's `as`. The package ignores that, and would act with the user's own rights."""
    if len(groups := user.get("as-groups") or []) > 1:
        raise ValueError("as-groups may name only one group")
    wanted = {"User": user.get("as"), "Uid": user.get("as-uid"), "Group": "".join(groups)}
    return {f"Impersonate-{name}": value for name, value in wanted.items() if value}


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
