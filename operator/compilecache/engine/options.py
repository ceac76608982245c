"""The settings of a cache, which flags, keywords and a pod's configuration all come down to."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Struct, field, structs

from compilecache.api.names import DEFAULT_FRAMEWORKS
from compilecache.engine.cache import Cache
from compilecache.engine.root import CacheRoot
from compilecache.frameworks.declarations import FRAMEWORKS
from compilecache.keys.key import key_here
from compilecache.migrations import former_key
from compilecache.store.backends.address import is_url, open_store
from compilecache.store.layer.signing import Keyring, public_keys
from compilecache.store.upkeep.retention import Retention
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


class Settings(Struct, frozen=True, kw_only=True):
    """A cache's settings. Each field's annotation holds the function that reads it from text."""

    store: Annotated[str, store_address] = field(default_factory=lambda: local_path(in_cache_folder("store")))
    dir: Annotated[str, local_path] = field(default_factory=lambda: local_path(in_cache_folder("root")))
    key: Annotated[str, str] = "default"
    read_only: Annotated[bool, switch] = False
    no_inherit: Annotated[bool, switch] = False
    inherit_graphs: Annotated[bool, switch] = False
    exclude: Annotated[Sequence[str], str] = ()
    ignore: Annotated[Sequence[str], local_factor] = ()
    framework: Annotated[Sequence[str], framework_name] = ()
    size_cap: Annotated[int | None, parse_size] = None
    timeout: Annotated[float | None, parse_duration] = None
    max_size: Annotated[int | None, parse_size] = None
    max_age: Annotated[float | None, age] = None
    signing_key: Annotated[str, local_path] = ""
    trusted_key: Annotated[Sequence[str], trusted_keys] = ()

    @classmethod
    def reader(cls, name: str) -> Callable[[str], object]:
        read: Callable[[str], object] = cls.__annotations__[name].__metadata__[0]
        return read

    @classmethod
    def from_keywords(cls, given: Mapping[str, object]) -> "Settings":
        """Reads the Python API's keywords. One that is not given comes from its variable. Raises UsageError."""
        if unknown := given.keys() - cls.__struct_fields__:
            raise UsageError(f"there is no option {min(unknown)}")
        values = {
            name: value_of(name, given.get(name), cls.reader(name), variable_for(name), name in _REPEATED)
            for name in cls.__struct_fields__
        }
        return cls.from_values(values)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "Settings":
        """Takes the settings among values that have been read already."""
        given = {name: values[name] for name in cls.__struct_fields__ if values.get(name) is not None}
        return cls(**given)

    def cache(self, factors: dict[str, str] | None = None) -> Cache:
        """Returns the cache that they describe.

        `factors` replace `key`; the hardware and the root's path are always added.
        """
        if not is_url(self.store) and _are_nested(self.store, self.dir):
            raise UsageError("the store and the cache root (dir) must not lie inside one another")
        root, keys = CacheRoot(self.dir), keyring(self.signing_key, self.trusted_key)
        factors = {"name": self.key} if factors is None else factors
        cache = Cache(
            open_store(self.store, self.timeout),
            root,
            key_here(factors, str(root)),
            keys,
            former_key=former_key.key(factors, str(root)),
            read_only=self.read_only or keys.only_reads,
            inherit=not self.no_inherit,
            inherit_graphs=self.inherit_graphs,
            exclude=tuple(self.exclude),
            ignore=tuple(self.ignore),
            frameworks=tuple(self.framework) or None,
            retention=Retention(self.max_size, self.max_age),
        )
        limits = {"size_cap": self.size_cap, "load_timeout": self.timeout, "save_timeout": self.timeout}
        return structs.replace(cache, **{name: limit for name, limit in limits.items() if limit is not None})


_REPEATED = ("exclude", "ignore", "framework", "trusted_key")


def _are_nested(*paths: str) -> bool:
    """Whether one path lies in the other. It reads no disk, since the store may hang and no deadline runs yet."""
    outer, inner = sorted(os.path.join(os.path.abspath(path), "") for path in paths)
    return inner.startswith(outer)
