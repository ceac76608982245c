"""Keeps hashes of what went into vLLM's own key. vLLM's file of those factors explains a miss, but holds secrets."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob

from compilecache.frameworks.units import Unit
from compilecache.keys.key import hashed
from compilecache.support.disk import open_models_file

_NOTES = b"vllm/torch_compile_cache/*/rank_*/*/cache_key_factors.json"
_HASHES = b"/cache_key_hashes.json"
_DIGITS = 4  # Enough to notice a change, and too few to confirm a guess at a secret.


def write_hashes(root: bytes) -> None:
    """Puts a file of hashes beside each of vLLM's files that has none."""
    for note in glob(_NOTES, root_dir=root):
        path = b"%s/%s" % (os.path.realpath(root), note)
        target = os.path.dirname(path) + _HASHES
        if os.path.lexists(target) or os.path.realpath(path) != path:  # A link could lead to our own secrets.
            continue
        with suppress(OSError):
            if hashes := {name: hashed(value)[:_DIGITS] for name, value in _read(path).items()}:
                with open(target, "x") as file:
                    json.dump(hashes, file)
                # A new time would restart its folder's wait for quiet.
                os.utime(target, ns=(os.stat(path).st_mtime_ns,) * 2)


def changed_factors(root: bytes, restored: Iterable[Unit], built: Iterable[Unit]) -> list[str]:
    """Returns the factors in which a new key of vLLM's differs from the most similar restored one."""
    new = next(_hashes_in(root, built), None)
    changes = [dict(old.items() ^ new.items()) for old in _hashes_in(root, restored)] if new else []
    fewest = min(changes, key=len) if changes else {}
    return sorted(fewest, key=lambda name: (name.endswith("_hash"), name))


def _hashes_in(root: bytes, units: Iterable[Unit]) -> Iterator[dict[str, str]]:
    paths = (entry.path for unit in units for entry in unit.entries if entry.path.endswith(_HASHES))
    return filter(None, (_read(b"%s/%s" % (root, path)) for path in paths))


def _read(path: bytes) -> dict[str, str]:
    try:
        with open_models_file(path) as file:
            return dict(_flattened("", json.load(file)))
    except (OSError, ValueError, RecursionError):
        return {}


def _flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for part, item in value.items():
            yield from _flattened(f"{name}.{part}".lstrip("."), item)
    else:
        yield name, repr(value)
