"""Reads the options of the command line and of the Python API, and opens the cache that they describe."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from compilecache.api.names import DEFAULT_FRAMEWORKS
from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot
from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.keys.key import key_here
from compilecache.migrations import former_key
from compilecache.protocol.settings import Settings
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.layer.signing import Keyring, public_keys
from compilecache.support.quantities import parse_duration, parse_size
from compilecache.support.values import UsageError, switch, value_of, variable_for


def in_cache_folder(name: str) -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "compilecache", name)


def local_path(text: str) -> str:
    if not text or is_url(text):
        raise ValueError(f"{text!r} is not a local path")
    return os.path.abspath(os.path.expanduser(text))


def store_address(text: str) -> str:
    open_store(text)
    return text if is_url(text) else local_path(text)


def trusted_keys(text: str) -> str:
    """Returns the public keys in a text, or in the file that it names, with spaces between them."""
    if not (keys := public_keys(text)):
        try:
            with open(local_path(text), errors="replace") as file:
                keys = public_keys(file.read(1 << 20))
        except OSError as error:
            cause = f"{text[:40]!r} is no Ed25519 public key, and no file with one: {error.strerror}"
            raise ValueError(cause) from None
    if not keys:
        raise ValueError(f"{text} holds no Ed25519 public key; `openssl pkey -pubout -in KEY` prints one")
    return " ".join(keys)


def framework_name(text: str) -> str:
    if text not in (known := (DEFAULT_FRAMEWORKS, *FRAMEWORKS)):
        raise ValueError(f"{text!r} is none of {', '.join(known)}")
    return text


def local_factor(text: str) -> str:
    if not re.fullmatch(r"\*|command|positional|shell|order|fetched|packages|compiler|(arg|code|packages):.+", text):
        raise ValueError(f"{text!r} is no factor of a program; write one like arg:--run-name, code:* or packages")
    return text


def age(text: str) -> float:
    # A bare 30 would be seconds, and would drop every key.
    if (seconds := parse_duration(text)) and text.strip()[-1].isdigit():
        raise ValueError(f"{text!r} needs a unit, as in 12h or 30d")
    return seconds


def keyring(signing_key: str | None, trusted: Sequence[str]) -> Keyring:
    return Keyring(signing_key or "", tuple(key for keys in trusted for key in keys.split()))


# Each option's name, and the function that reads it from text. Most are fields of Settings.
READERS: dict[str, Callable[[str], object]] = {
    "store": store_address,
    "dir": local_path,
    "key": str,
    "read_only": switch,
    "no_inherit": switch,
    "inherit_graphs": switch,
    "exclude": str,
    "ignore": local_factor,
    "framework": framework_name,
    "size_cap": parse_size,
    "timeout": parse_duration,
    "max_size": parse_size,
    "max_age": age,
    "signing_key": local_path,
    "trusted_key": trusted_keys,
}
_REPEATED = ("exclude", "ignore", "framework", "trusted_key")


def from_keywords(given: Mapping[str, object]) -> dict[str, Any]:
    """Reads the Python API's keywords. One that is not given comes from its variable. Raises UsageError."""
    if unknown := given.keys() - READERS.keys():
        raise UsageError(f"there is no option {min(unknown)}")
    values = {
        name: value_of(name, given.get(name), read, variable_for(name), name in _REPEATED)
        for name, read in READERS.items()
    }
    defaults = {"store": local_path(in_cache_folder("store")), "dir": local_path(in_cache_folder("root"))}
    return defaults | {"key": "default"} | _without_unset(values)


def cache_from(options: Mapping[str, Any]) -> Cache:
    """Returns the cache that these options describe. They have been read already."""
    store, root = options["store"], options["dir"]
    if not is_url(store) and _are_nested(store, root):
        raise UsageError("the store and the cache root (dir) must not lie inside one another")
    keys, timeout = keyring(options.get("signing_key"), options.get("trusted_key", ())), options.get("timeout")
    renamed = {
        "read_only": options.get("read_only") or keys.only_reads,
        "inherit": not options.get("no_inherit"),
        "frameworks": options.get("framework") or None,
        "load_timeout": timeout,
        "save_timeout": timeout,
        "trusted_keys": keys.trusted,
    }
    settings = msgspec.convert(_without_unset({**options, **renamed}), Settings)
    factors = {"name": options["key"]}
    key, former = key_here(factors, root), former_key.key(factors, root)
    return Cache(open_store(store, timeout), CacheRoot(root), key, settings, former_key=former)


def _without_unset(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _are_nested(*paths: str) -> bool:
    """Whether one path lies in the other. It reads no disk, since the store may hang and no deadline runs yet."""
    outer, inner = sorted(os.path.join(os.path.abspath(path), "") for path in paths)
    return inner.startswith(outer)
