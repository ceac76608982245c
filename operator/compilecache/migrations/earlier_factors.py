"""Finds a key that was stored before we knew some of its factors to be harmless, or gave them their present names."""

from collections.abc import Mapping

from compilecache.keys.key import ANY, Key


def as_it_was(key: Key, earlier: Mapping[str, str | None], stored: Key) -> Key:
    """Returns our key as an earlier release made it. What no longer counts is taken to be as in the stored one."""
    then = {name: stored.factors.get(name) if value == ANY else value for name, value in earlier.items()}
    return Key({name: value for name, value in (key.factors | then).items() if value is not None}, key.observed)
